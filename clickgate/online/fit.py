"""`train --model fm-ftrl` on a data set, from nothing."""

from pathlib import Path

from clickgate.config import Config
from clickgate.features.dataset import Dataset
from clickgate.online.ftrl import FactorizationMachine
from clickgate.online.progressive import Progressive
from clickgate.registry.manifest import EARLIER_FILE, MODEL_FILE
from clickgate.runtime.progress import progress_bar
from clickgate.tasks import task_of


def fit(dataset: Dataset, config: Config, out: Path) -> dict[str, float]:
    """Learn the training rows and then the validation rows, whose progressive measures are returned.

    There is nothing to stop early or to choose, so the newest rows are worth more learned than left out.
    """
    machine = FactorizationMachine(dataset.schema, config.ftrl, config.seed)
    validation = Progressive(task_of(dataset.schema))
    with progress_bar("FTRL", dataset.summary.train_rows + dataset.summary.validation_rows) as advance:
        for frame in dataset.frames("train"):
            machine.learn(frame)
            advance(frame.height)
        machine.export(out / EARLIER_FILE, newest=frame)
        for frame in dataset.frames("validation"):
            validation.add(frame, machine.learn(frame))
            advance(frame.height)
    shift = machine.export(out / MODEL_FILE, newest=frame)
    facts = {f"progressive_{name}": value for name, value in validation.measures().items()}
    return facts | {"logit_shift": shift, "non_zero_weights": float((machine.weights().rows != 0).sum())}
