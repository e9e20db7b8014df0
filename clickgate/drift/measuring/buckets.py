"""Reduces any column to a few named buckets, so that ids with millions of values cost no more than a flag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.spatial.distance import jensenshannon
from scipy.special import chdtri

from clickgate.logs.cells import TYPES

Codes = NDArray[np.int64]
Grouping = NDArray[np.int64]
"""The group of each reference row."""

_STEADY_VALUES = 15
_SURGE_SHARE = 0.1
_LONGEST_NAME = 40
_FALSE_ALARM_RATE = 1e-5
_MIN_GROUP_ROWS = 100


@dataclass(frozen=True)
class Bucketed:
    names: list[str]
    reference: Codes
    current: Codes

    def noise(self) -> float:
        """The distance that sampling alone exceeds at `_FALSE_ALARM_RATE`."""
        return math.sqrt(self._squared_noise(len(self.current), _FALSE_ALARM_RATE))

    def usual_distance(self, groupings: Sequence[Grouping]) -> float:
        """The largest distance, less sampling noise, between one group of the reference and all of it."""
        size, furthest = len(self.names), 0.0
        whole = np.bincount(self.reference, minlength=size)
        for groups in groupings:
            counts = np.bincount(groups * size + self.reference, minlength=(groups.max() + 1) * size)
            for part in counts.reshape(-1, size):
                if part.sum() >= _MIN_GROUP_ROWS:
                    squared = float(np.nan_to_num(jensenshannon(part, whole))) ** 2
                    furthest = max(furthest, squared - self._squared_noise(part.sum(), 0.01))
        return math.sqrt(furthest)

    def largest_move(self) -> str:
        before, after = (
            np.bincount(c, minlength=len(self.names)) / len(c) for c in (self.reference, self.current)
        )
        moved = int(np.abs(after - before).argmax())
        return f"{self.names[moved]} went from {before[moved]:.0%} to {after[moved]:.0%} of rows"

    def _squared_noise(self, rows: int, chance: float) -> float:
        # Between two samples of one distribution, 8 JS² / (1/n + 1/m) is chi-squared.
        return float(chdtri(len(self.names) - 1, chance)) * (1 / rows + 1 / len(self.reference)) / 8


def bucketed(reference: pl.Series, current: pl.Series, stretches: Grouping) -> Bucketed:
    if reference.dtype == TYPES["vector"]:
        reference, current = (column.list.first().cast(pl.Float64) for column in (reference, current))
    if reference.dtype.is_float():
        return _numbers(reference.to_numpy(), current.to_numpy())
    return _categories(_one_value_a_row(reference), _one_value_a_row(current), stretches)


def _numbers(reference: NDArray[np.float64], current: NDArray[np.float64]) -> Bucketed:
    """The reference's tenths, with a bucket at each end for values that it never reached."""
    present = reference[~np.isnan(reference)]
    edges = np.unique(np.quantile(present if len(present) else [0.0], np.linspace(0, 1, 11), method="lower"))
    spans = [f"{edges[0]:.4g}", *(f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges))]
    names = ["(missing)", f"under {edges[0]:.4g}", *spans, f"over {edges[-1]:.4g}"]

    def codes(values: NDArray[np.float64]) -> Codes:
        return np.where(np.isnan(values), 0, 1 + (values >= edges[0]) + np.searchsorted(edges, values))

    return Bucketed(names, codes(reference), codes(current))


def _categories(reference: pl.Series, current: pl.Series, stretches: Grouping) -> Bucketed:
    """The values that were frequent throughout, and any that now take a large share.

    Ads come and go. Those that were frequent only for a while share "(other)" with their successors.
    """
    count = len(np.unique(stretches))
    steady = (
        pl.DataFrame({"value": reference, "stretch": stretches})
        .drop_nulls()
        .group_by("value")
        .agg(rows=pl.len(), stretches=pl.col("stretch").n_unique())
        .filter(pl.col("stretches") >= 0.75 * count)
        .sort("rows", "value", descending=[True, False])["value"][:_STEADY_VALUES]
    )
    surging = (
        current.drop_nulls()
        .alias("value")
        .value_counts()
        .filter(pl.col("count") >= _SURGE_SHARE * len(current))
    )
    values = list(dict.fromkeys([*steady, *surging["value"].sort()]))

    def codes(column: pl.Series) -> Codes:
        places = column.replace_strict(values, range(2, len(values) + 2), default=1, return_dtype=pl.Int64)
        return np.where(column.is_null().to_numpy(), 0, places.to_numpy())

    names = ["(missing)", "(other)", *(repr(value[:_LONGEST_NAME]) for value in values)]
    return Bucketed(names, codes(reference), codes(current))


def _one_value_a_row(column: pl.Series) -> pl.Series:
    if not isinstance(column.dtype, pl.List):
        return column
    turn = pl.Series(np.random.default_rng(0).integers(2**31, size=len(column)))
    picked = column.list.get(turn % column.list.len().fill_null(1).clip(1), null_on_oob=True)
    return picked.struct.field("name") if isinstance(picked.dtype, pl.Struct) else picked
