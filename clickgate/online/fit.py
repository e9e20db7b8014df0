"""`train --model fm-ftrl` on a data set, from nothing."""

import json
from collections.abc import Callable
from pathlib import Path

from clickgate.config import Config
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.features.dataset import Dataset
from clickgate.online.ftrl import FactorizationMachine
from clickgate.online.progressive import Progressive
from clickgate.registry.manifest import CURVE_FILE, EARLIER_FILE, MODEL_FILE
from clickgate.runtime.progress import progress_bar
from clickgate.tasks import task_of


def fit(
    dataset: Dataset, config: Config, out: Path, watch: Callable[[float], None] | None = None
) -> dict[str, float]:
    """Learn the training rows and then the validation rows, whose progressive measures are returned.

    There is nothing to stop early or to choose, so the newest rows are worth more learned than left out.
    `watch` gets the progressive measure after each frame of training rows, and may end the run by raising.
    """
    machine = FactorizationMachine(dataset.schema, config.ftrl, config.seed)
    task, curve = task_of(dataset.schema), []
    validation = Progressive(task)
    with progress_bar("FTRL", dataset.summary.train_rows + dataset.summary.validation_rows) as advance:
        for frame in dataset.frames("train"):
            measures = task.measure(frame[LABEL].to_numpy(), machine.learn(frame), frame[WEIGHT].to_numpy())
            advance(frame.height)
            if (measure := getattr(measures, task.metric.lower())) is not None:
                curve.append(measure)
                if watch:
                    watch(measure)
        (out / CURVE_FILE).write_text(json.dumps(curve), encoding="utf-8")
        machine.export(out / EARLIER_FILE, newest=frame)
        for frame in dataset.frames("validation"):
            validation.add(frame, machine.learn(frame))
            advance(frame.height)
    shift = machine.export(out / MODEL_FILE, newest=frame)
    facts = {f"progressive_{name}": value for name, value in validation.measures().items()}
    return facts | {"logit_shift": shift, "non_zero_weights": float((machine.weights().rows != 0).sum())}
