"""Measures and compares models' scores on the same labelled rows. Training and the gate both use it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from clickgate.config.schema import WEIGHT, Schema
from clickgate.config.values import Frozen
from clickgate.objectives import Objective, Task, objectives_of
from clickgate.objectives.intervals import TWO_SIDED_95, Estimate, Groups, Influence, grouped_auc_influence
from clickgate.objectives.maturity import as_measured
from clickgate.objectives.metrics import Floats, Measures, group_numbers

MEASURE_TITLES = {
    "auc": "AUC",
    "grouped_auc": "AUC by user",
    "log_loss": "Log loss",
    "normalised_entropy": "Normalised entropy",
    "calibration": "Calibration",
    "rmse": "RMSE",
}


class Difference(Frozen):
    """One model's gain over a rival: in AUC, or as the share by which its RMSE is lower."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, estimate: Estimate) -> "Difference":
        """The estimate with its two-sided 95% interval."""
        low, high = estimate.interval(TWO_SIDED_95)
        return cls(value=estimate.value, low=low, high=high)


@dataclass(frozen=True)
class LabelledRows:
    """Rows with their labels, weights and users, on which scores are measured. There may be no rows."""

    rows: pl.DataFrame
    schema: Schema
    further: Objective | None = field(default=None, kw_only=True)
    """The objective whose labels are measured, if it is not the main one."""

    def of(self, objective: Objective) -> Self:
        """The same rows, to be measured on this objective. Call it on rows of the main one."""
        if objective.is_main:
            return self
        return replace(self, rows=as_measured(objective, self.rows), further=objective)

    @property
    def objective(self) -> Objective:
        return self.further or objectives_of(self.schema).main

    @property
    def task(self) -> Task:
        return self.objective.task

    @cached_property
    def labels(self) -> Floats:
        return self._floats(self.objective.column)

    @cached_property
    def weights(self) -> Floats:
        return self._floats(WEIGHT) if WEIGHT in self.rows.columns else np.ones(self.rows.height)

    @cached_property
    def users(self) -> Groups:
        user = self.schema.columns.user
        if user is None or user not in self.rows.columns or self.rows.is_empty():
            return None
        return group_numbers(self.rows.get_column(user))

    @cached_property
    def scarcest(self) -> int:
        """The count that precision depends on: the rows of the rarer class, or half of a regression's."""
        return self.task.evidence(self.labels[self.weights > 0])

    @cached_property
    def scarcest_by_user(self) -> int:
        """As `scarcest`, for AUC by user: a user without both a click and a non-click tells nothing."""
        if self.users is None:
            return 0
        counted, clicked = self.weights > 0, self.labels > 0.5
        clicks, others = (np.bincount(self.users, counted & side) for side in (clicked, ~clicked))
        return int(np.minimum(clicks, others).sum())

    def measure(self, scores: Floats) -> Measures:
        if self.further is None:
            return self.task.measure(self.labels, scores, self.weights, self.users)
        known = self.weights > 0
        is_final = (
            self.users is not None and self.labels.max(initial=0) <= 1
        )  # AUC by user takes only 0 and 1
        users = self.users[known] if self.users is not None and is_final else None
        return self.task.measure(self.labels[known], scores[known], self.weights[known], users)

    def quality(self, scores: Floats) -> Influence:
        return self.task.quality(self.labels, scores, self.weights)

    def quality_by_user(self, scores: Floats) -> Influence:
        assert self.users is not None
        return grouped_auc_influence(self.labels, scores, self.weights, self.users)

    def _floats(self, name: str) -> Floats:
        if self.rows.is_empty():
            return np.zeros(0)
        return self.rows.get_column(name).cast(pl.Float64).to_numpy()
