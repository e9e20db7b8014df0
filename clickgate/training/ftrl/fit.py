"""Trains FM by FTRL on a data set from nothing, as `train --model fm-ftrl` does."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import WEIGHT
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.runtime.progress import progress_bar
from clickgate.storage.manifest import CURVE_FILE, EARLIER_FILE, LEARNER_FILE, MODEL_FILE
from clickgate.training.data.dataset import Dataset, Part
from clickgate.training.ftrl.choosing import choose
from clickgate.training.ftrl.freezing import freeze
from clickgate.training.ftrl.progressive import Progressive


def fit(
    dataset: Dataset, config: Config, out: Path, watch: Callable[[float], None] | None = None
) -> dict[str, float]:
    """Learn the training rows and then the validation rows, whose progressive measures are returned.

    `watch` gets the progressive measure after each frame of training rows, and may end the run by raising.
    """
    settings, passes, _ = choose(dataset, config.ftrl, config.seed, out / "trial")
    machine, objective = FactorizationMachine(dataset.schema, settings, config.seed), dataset.objectives.main
    task, curve = objective.task, []
    for frame in _frames(dataset, ["train"]):
        labels, weights = frame[objective.column].to_numpy(), frame[WEIGHT].to_numpy()
        measures = task.measure(labels, machine.learn(frame), weights)
        if (measure := getattr(measures, task.metric.lower())) is not None:
            curve.append(measure)
            if watch:
                watch(measure)
    (out / CURVE_FILE).write_text(json.dumps(curve), encoding="utf-8")
    for frame in _frames(dataset, ["train"] * (passes - 1)):
        machine.learn(frame)
    freeze(machine, dataset, ["train"], out / EARLIER_FILE)
    validation = Progressive(objective)
    for frame in _frames(dataset, ["validation"]):
        validation.add(frame, machine.learn(frame))
    if passes > 1:  # The newest rows should count as much as the others.
        machine = FactorizationMachine(dataset.schema, settings, config.seed)
        for frame in _frames(dataset, ["train", "validation"] * passes):
            machine.learn(frame)
    shift = freeze(machine, dataset, ["train", "validation"], out / MODEL_FILE)
    (out / LEARNER_FILE).write_bytes(machine.as_file())
    return {f"progressive_{name}": value for name, value in validation.measures().items()} | {
        "logit_shift": shift,
        "non_zero_weights": float((machine.weights().rows != 0).sum()),
        "passes": passes * settings.passes,
        "embedding_size": settings.embedding_size,
        "embedding_rate": settings.embeddings.alpha,
    }


def _frames(dataset: Dataset, parts: list[Part]) -> Iterator[pl.DataFrame]:
    if parts:
        with progress_bar("FTRL", sum(map(dataset.rows, parts))) as advance:
            for frame in (frame for part in parts for frame in dataset.frames(part)):
                yield frame
                advance(frame.height)
