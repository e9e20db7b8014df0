"""Reduces any column to a few named buckets, so that ids with millions of values cost no more than a flag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import scipy  # It loads each of its modules on first use.
from numpy.typing import NDArray

from clickgate.objectives.metrics import Floats

Codes = NDArray[np.integer]
Grouping = NDArray[np.int64]
"""The group of each reference row."""

_STEADY_VALUES = 15
_SURGE_SHARE = 0.1
_LONGEST_NAME = 40
_FALSE_ALARM_RATE = 1e-5
_MIN_GROUP_ROWS = 100
_HEADROOM = 1.5
"""A column has moved once it is this many times further off than it ever was within the reference."""
_STRETCHES = 16
_MISSING = 0
"""The bucket of the rows without a value."""


@dataclass(frozen=True)
class Bucketed:
    """One column's bucket for each row of a reference sample, and for each current row."""

    names: list[str]
    reference: Codes
    current: Codes
    chosen_from: tuple["Bucketed", ...] = ()
    """For a vector, the buckets of each of its numbers. The fields above are those of the most moved."""

    def distance(self) -> float:
        """The Jensen-Shannon distance between the current rows and the reference."""
        return float(_distances(*self._shares()))

    def noise(self) -> float:
        """The distance that sampling alone exceeds at `_FALSE_ALARM_RATE`."""
        chance = _FALSE_ALARM_RATE / max(len(self.chosen_from), 1)
        return math.sqrt(self._squared_noise(len(self.current), chance))

    def usual_distance(self, groupings: Sequence[Grouping]) -> float:
        """How far the column may move, going by how far any group of the reference is from all of it."""
        if self.chosen_from:
            return max(number.usual_distance(groupings) for number in self.chosen_from)
        size, furthest = len(self.names), 0.0
        whole = np.bincount(self.reference, minlength=size)
        for groups in groupings:
            counts = np.bincount(groups * size + self.reference, minlength=(groups.max() + 1) * size)
            parts = counts.reshape(-1, size)
            parts = parts[parts.sum(axis=1) >= _MIN_GROUP_ROWS]
            squared = _distances(parts, whole[None]) ** 2 - self._squared_noise(parts.sum(axis=1), 0.01)
            furthest = squared.max(initial=furthest)
        return _HEADROOM * math.sqrt(furthest)

    def largest_move(self) -> str:
        before, after = self._shares()
        moved = int(np.abs(after - before).argmax())
        return f"{self.names[moved]} went from {before[moved]:.0%} to {after[moved]:.0%} of rows"

    def is_going_missing(self) -> bool:
        """Whether at least half of the rows that changed their bucket did so by losing their value."""
        before, after = self._shares()
        rises = np.maximum(after - before, 0)
        return bool(rises[_MISSING] > rises.sum() / 2)

    def _shares(self) -> tuple[Floats, Floats]:
        before, after = (
            np.bincount(c, minlength=len(self.names)) / len(c) for c in (self.reference, self.current)
        )
        return before, after

    def _squared_noise(self, rows: Any, chance: float) -> Any:
        # Between two samples of one distribution, 8 JS² / (1/n + 1/m) is chi-squared.
        return (
            float(scipy.special.chdtri(len(self.names) - 1, chance))
            * (1 / rows + 1 / len(self.reference))
            / 8
        )


def groupings(times: pl.Series, window: timedelta) -> tuple[Grouping, Grouping]:
    """Groups rows that are in time order by stretch of time, and by time of day."""
    seconds, hour = times.dt.epoch("s").to_numpy(), max(int(window.total_seconds()), 3_600)
    return np.arange(len(seconds)) * _STRETCHES // len(seconds), seconds % 86_400 // hour


def bucketed(reference: pl.Series, current: pl.Series, stretches: Grouping) -> Bucketed:
    if reference.dtype == pl.List(pl.Float32):
        return _vectors(reference, current)
    if reference.dtype.is_float():
        return _numbers(reference.to_numpy(), current.to_numpy())
    return _categories(_one_value_a_row(reference), _one_value_a_row(current), stretches)


def _distances(first: NDArray[Any], second: NDArray[Any]) -> Floats:
    # Rounding can take the divergence of equal distributions below zero, and its root to NaN.
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(scipy.spatial.distance.jensenshannon(first, second, axis=-1)))


def _vectors(reference: pl.Series, current: pl.Series) -> Bucketed:
    """The buckets of whichever of the vector's numbers has moved the furthest."""
    size = int(pl.concat([reference, current]).list.len().to_frame().max().item() or 1)
    numbers = []
    for place in range(size):
        cells = (side.list.get(place, null_on_oob=True).cast(pl.Float64) for side in (reference, current))
        one = _numbers(*(side.to_numpy() for side in cells))
        names = [f"number {place + 1}: {name}" for name in one.names]
        numbers.append(Bucketed(names, one.reference.astype(np.int8), one.current.astype(np.int8)))
    return replace(max(numbers, key=Bucketed.distance), chosen_from=tuple(numbers))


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
