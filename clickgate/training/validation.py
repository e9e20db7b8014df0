"""Compares models on a data set's validation rows, by the measure that the gate will hold them to.

Training and experiments make their choices with this, and never with the holdout.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import WEIGHT
from clickgate.ingestion.values.cells import column
from clickgate.objectives import objectives_of
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.intervals import Estimate
from clickgate.objectives.metrics import Floats
from clickgate.training.data.dataset import Dataset


def gate_measure(config: Config) -> str:
    """The field of `Measures` by which the gate compares a challenger with the champion."""
    task = objectives_of(config.log_schema).main.task
    return config.gate.measure if task.predicts_clicks else task.metric.lower()


def score_validation(dataset: Dataset, score: Callable[[pl.DataFrame], Floats]) -> Floats:
    return np.concatenate([score(frame) for frame in dataset.frames("validation")])


class Validation:
    """The labels, weights and users of a data set's validation rows."""

    def __init__(self, dataset: Dataset, config: Config) -> None:
        kept = filter(None, (*dataset.objectives.columns, WEIGHT, dataset.schema.columns.user))
        self.rows = LabelledRows(
            dataset.scan("validation").select(map(column, kept)).collect(), dataset.schema
        )
        self._by_user = gate_measure(config) == "grouped_auc"

    @property
    def can_compare(self) -> bool:
        """False if the rows are all of one class or, for AUC by user, if each user's rows are."""
        return bool(self.rows.scarcest_by_user if self._by_user else self.rows.scarcest)

    def gain(self, scores: Floats, rival: Floats) -> Estimate:
        """The gain of `scores` over `rival`, in the unit of the gate's margin. A user's rows are one draw."""
        if not self.can_compare:
            return Estimate(0.0, 0.0)
        quality = self.rows.quality_by_user if self._by_user else self.rows.quality
        return (quality(scores) - quality(rival)).estimate(self.rows.users)
