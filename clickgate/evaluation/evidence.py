"""What the gate is given: a holdout, and each model's scores on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import WEIGHT
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.metrics import Floats


@dataclass(frozen=True)
class Contender:
    """A model's scores on the holdout, with its size and speed."""

    name: str
    scores: NDArray[np.floating] | None
    """The main objective's scores, or None if the model could not be read; `problem` then says why."""
    seen_through: datetime
    weight_bytes: int = 0
    microseconds_per_row: float = 0.0
    problem: str | None = None
    fields: tuple[str, ...] = ()
    score: Callable[[pl.DataFrame], Floats] | None = None
    """Scores other rows. A challenger with fields that the champion lacks needs it."""
    further_scores: Mapping[str, Floats] = field(default_factory=dict)
    """The scores of each further objective of the challenger that it predicts too, by its name."""


@dataclass(frozen=True)
class Holdout(LabelledRows):
    """Joined and labelled rows, with what the rest of the log says about them."""

    new_users: NDArray[np.bool_] | None = None
    """Marks the rows whose user was not seen before the holdout."""
    new_items: NDArray[np.bool_] | None = None
    never_stored: tuple[str, ...] = ()
    """The fields for which no stored row has a value."""
    undelivered: tuple[str, ...] = ()
    """Those of `never_stored` whose side table has never been ingested."""

    def where(self, mask: NDArray[np.bool_]) -> "Holdout":
        """The rows that `mask` marks, with only the columns that measuring needs."""
        needed = (self.objective.column, WEIGHT, self.schema.columns.user)
        rows = pl.DataFrame(
            [self.rows.get_column(name) for name in needed if name and name in self.rows.columns]
        )
        return Holdout(rows.filter(mask), self.schema, further=self.further)
