"""Compares two models on a data set's validation rows. Training's choices use this, and never the holdout."""

from collections.abc import Callable

import numpy as np
import polars as pl

from clickgate.config.schema import LABEL, WEIGHT
from clickgate.features.dataset import Dataset
from clickgate.measures.intervals import Estimate
from clickgate.measures.metrics import Floats
from clickgate.tasks import task_of


def score_validation(dataset: Dataset, score: Callable[[pl.DataFrame], Floats]) -> Floats:
    return np.concatenate([score(frame) for frame in dataset.frames("validation")])


def gain_on_validation(dataset: Dataset, scores: Floats, rival: Floats) -> Estimate:
    """In the unit of the gate's margin. Rows of one class show no gain."""
    task, rows = task_of(dataset.schema), dataset.scan("validation").select(LABEL, WEIGHT).collect()
    labels, weights = (column.cast(pl.Float64).to_numpy() for column in rows)
    if not task.evidence(labels[weights > 0]):
        return Estimate(0.0, 0.0)
    return (task.quality(labels, scores, weights) - task.quality(labels, rival, weights)).estimate()
