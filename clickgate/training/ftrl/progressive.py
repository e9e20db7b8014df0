"""Progressive validation: each row is scored before it is learned, so every score is out of sample.

See Blum, Kalai and Langford (1999), "Beating the Hold-Out: Bounds for K-fold and Progressive
Cross-Validation".
"""

from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import WEIGHT
from clickgate.config.values import Frozen
from clickgate.objectives import Objective

_LATEST_ROWS = 2_000_000


# It is not in learner.py because DAG files name it, and they must not load the kernel.
class LearnerUpdate(Frozen):
    """What one update of the FTRL learner learned."""

    partitions: int
    rows: int
    total_rows: int
    """All the rows that the learner has learned, these included."""
    seen_through: datetime | None
    progressive: dict[str, float]
    """Measures on the new rows, each scored before it was learned."""
    warnings: tuple[str, ...] = ()


class Progressive:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rows = pl.DataFrame()

    def add(self, frame: pl.DataFrame, scores: NDArray[np.float64]) -> None:
        scored = frame.select(self._objective.column, WEIGHT, score=scores)
        self._rows = pl.concat([self._rows, scored]).tail(_LATEST_ROWS)

    def measures(self) -> dict[str, float]:
        """The measures that are defined on the latest rows."""
        if self._rows.is_empty():
            return {}
        labels, weights, scores = (column.to_numpy() for column in self._rows)
        found = self._objective.task.measure(labels, scores, weights)
        return found.model_dump(exclude_none=True, exclude={"rows", "clicks"})
