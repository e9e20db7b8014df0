"""Progressive validation: each row is scored before it is learned, so every score is out of sample."""

from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import LABEL, WEIGHT
from clickgate.config.values import Frozen
from clickgate.objectives import Task

_LATEST_ROWS = 2_000_000


class Updated(Frozen):
    """What one update learned. It stands here because DAG files name it, and must not load the kernel."""

    partitions: int
    rows: int
    total_rows: int
    seen_through: datetime | None
    progressive: dict[str, float]
    """Measures on the new rows, each scored before it was learned."""


class Progressive:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._rows = pl.DataFrame()

    def add(self, frame: pl.DataFrame, scores: NDArray[np.float64]) -> None:
        self._rows = pl.concat([self._rows, frame.select(LABEL, WEIGHT, score=scores)]).tail(_LATEST_ROWS)

    def measures(self) -> dict[str, float]:
        """Those that are defined, over the latest rows."""
        if self._rows.is_empty():
            return {}
        labels, weights, scores = (column.to_numpy() for column in self._rows)
        found = self._task.measure(labels, scores, weights)
        return found.model_dump(exclude_none=True, exclude={"rows", "clicks"})
