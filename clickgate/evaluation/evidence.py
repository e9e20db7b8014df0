"""What the gate is given: a holdout, and each model's scores on it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import LABEL, WEIGHT, Schema
from clickgate.objectives import Task, task_of
from clickgate.objectives.intervals import Groups, Influence, grouped_auc_influence
from clickgate.objectives.metrics import Floats, Measures, group_numbers


@dataclass(frozen=True)
class Contender:
    name: str
    scores: NDArray[np.floating] | None
    """None where the model could not be read; `problem` then says why."""
    seen_through: datetime
    weight_bytes: int = 0
    microseconds_per_row: float = 0.0
    problem: str | None = None
    fields: tuple[str, ...] = ()
    score: Callable[[pl.DataFrame], Floats] | None = None
    """Scores other rows. A challenger with fields that the champion lacks needs it."""


@dataclass(frozen=True)
class Holdout:
    rows: pl.DataFrame
    """Joined and labelled; there may be none."""
    schema: Schema
    new_users: NDArray[np.bool_] | None = None
    """Marks the rows whose user was not seen before the holdout."""
    new_items: NDArray[np.bool_] | None = None
    never_stored: tuple[str, ...] = ()
    """The fields for which no stored row has a value."""
    undelivered: tuple[str, ...] = ()
    """Those of them whose side table has never been ingested."""

    @property
    def task(self) -> Task:
        return task_of(self.schema)

    @cached_property
    def labels(self) -> Floats:
        return self._floats(LABEL)

    @cached_property
    def weights(self) -> Floats:
        return self._floats(WEIGHT) if WEIGHT in self.rows.columns else np.ones(self.rows.height)

    @cached_property
    def users(self) -> Groups:
        user = self.schema.columns.user
        if user is None or user not in self.rows.columns or self.rows.is_empty():
            return None
        return group_numbers(self.rows.get_column(user))

    def where(self, mask: NDArray[np.bool_]) -> "Holdout":
        """Some of the rows, with only what measuring needs."""
        kept = [name for name in (LABEL, WEIGHT, self.schema.columns.user) if name in self.rows.columns]
        return Holdout(pl.DataFrame([self.rows.get_column(str(n)) for n in kept]).filter(mask), self.schema)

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
        return self.task.measure(self.labels, scores, self.weights, self.users)

    def quality(self, scores: Floats) -> Influence:
        return self.task.quality(self.labels, scores, self.weights)

    def quality_by_user(self, scores: Floats) -> Influence:
        assert self.users is not None
        return grouped_auc_influence(self.labels, scores, self.weights, self.users)

    def _floats(self, name: str) -> Floats:
        if self.rows.is_empty():
            return np.zeros(0)
        return self.rows.get_column(name).cast(pl.Float64).to_numpy()
