"""The service scores every row at one held position, but people click at the position where it is shown.

So scores are compared with each other at the held position, and with clicks at the real one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clickgate.objectives.metrics import Floats
from clickgate.scoring.batch import at_position
from clickgate.scoring.model import CompiledModel

_MIX_POINTS = 32


@dataclass(frozen=True)
class PositionScorer:
    model: CompiledModel
    held: int | str
    trained_on: pl.Series
    """The position column of the reference."""

    def as_served(self, rows: pl.DataFrame) -> Floats:
        """Score rows at the held position."""
        return self._score(at_position(rows, self.model.schema, self.held))

    def as_shown(self, rows: pl.DataFrame) -> Floats:
        """Score rows at their own positions. One without, as in `/rank`, gets its mean over the usual."""
        scores, unknown = self._score(rows), rows[self.trained_on.name].is_null()
        if unknown.any():
            placed, column = rows.filter(unknown), self.trained_on
            scores[unknown.to_numpy()] = sum(
                share * self._score(placed.with_columns(pl.lit(value, column.dtype).alias(column.name)))
                for value, share in self._mix
            )
        return scores

    def share_unknown(self, rows: pl.DataFrame) -> float:
        return rows[self.trained_on.name].null_count() / rows.height

    def forgotten(self, rows: pl.DataFrame, share: float) -> pl.DataFrame:
        """`rows`, with the position of a random `share` of them unknown."""
        chosen = np.flatnonzero(np.random.default_rng(0).random(rows.height) < share)
        return rows.with_columns(rows[self.trained_on.name].clone().scatter(chosen, None))

    @cached_property
    def _mix(self) -> list[tuple[str | float | None, float]]:
        """The positions of the training rows with their shares, cut down to evenly spaced quantiles."""
        places = (np.arange(_MIX_POINTS) + 0.5) * len(self.trained_on) // _MIX_POINTS
        points = self.trained_on.sort().gather(places.astype(int)).alias("position")
        return points.value_counts(normalize=True).sort("position").rows()

    def _score(self, rows: pl.DataFrame) -> Floats:
        return self.model.score(rows).astype(np.float64)
