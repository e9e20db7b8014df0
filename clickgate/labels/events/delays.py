"""Estimates how long an objective's events take to follow their impressions.

A young impression can show only its short delays, so a plain histogram would understate them. The estimator
of Lynden-Bell (1971) corrects for that. It works down from the longest delay: of the events that took at most
d, and whose impression is old enough to have shown d, it counts the share that took about d.

Some kinds of row are slower than others. A row's curve is the common one raised to a power, its slowness, as
in the proportional reverse-time hazards of Kalbfleisch and Lawless (1991). The slowness is a product of
factors, one for each field in which the delays surely differ.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import exprel

from clickgate.config.schema import Field
from clickgate.objectives.metrics import Floats

AGES = np.concatenate([[0], np.geomspace(1e-5, 1, 61)])
"""The ages, as shares of the wait, at which the curve is given."""
_FEWEST_EVENTS = 30
_BUCKETS = 8
_SURE = 4
"""A field gets a factor if the evidence for it is this many standard errors."""
_MOST_FACTORS, _ROUNDS = 4, 10


@dataclass(frozen=True)
class Factor:
    """How one field's values change a row's slowness. A value without events leaves it as it is."""

    field: Field
    edges: Sequence[float]
    """Where a number is cut into buckets."""
    by_kind: Mapping[int, float]

    def kinds(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, a number that stands for its category or bucket."""
        cells = rows[self.field.name]
        if self.field.kind == "numeric":
            return pl.Series(np.searchsorted(self.edges, cells.to_numpy()), dtype=pl.UInt64)
        return cells.hash()

    def of(self, rows: pl.DataFrame) -> Floats:
        return self.kinds(rows).replace_strict(self.by_kind, default=1.0, return_dtype=pl.Float64).to_numpy()


@dataclass(frozen=True)
class Delays:
    """How the events of one objective arrive."""

    curve: tuple[float, ...] = ()
    """For each of `AGES`, the share of the events that have come by then. It is empty if they are too few."""
    factors: tuple[Factor, ...] = ()

    def maturity(self, rows: pl.DataFrame, ages: Floats, wait: timedelta) -> Floats:
        """The share of its events that each row has had at its age, in seconds.

        In a field that `rows` lacks, each is taken for an ordinary row.
        """
        shares = ages / (wait.total_seconds() or 1)
        if not self.curve:
            return (shares >= 1).astype(np.float64)
        known = [factor.of(rows) for factor in self.factors if factor.field.name in rows.columns]
        return np.interp(shares, AGES, self.curve, left=0) ** np.prod(known, axis=0)


def estimate(delays: Floats, ages: Floats, rows: pl.DataFrame, fields: Sequence[Field]) -> Delays:
    """Each event has its delay, its impression's age and its impression's `fields` in `rows`.

    Delays and ages are shares of the wait.
    """
    if len(delays) < _FEWEST_EVENTS:
        return Delays()
    first, last = np.searchsorted(AGES, delays.clip(0, 1)), np.searchsorted(AGES, ages, "right")
    events, rows = _Events(first[first < last], last[first < last]), rows.filter(first < last)
    unused = [_Fit(field, rows) for field in fields]
    fits: list[_Fit] = []
    while unused and len(fits) < _MOST_FACTORS:
        observed, expected = events.against(_slowness(fits))
        best = max(unused, key=lambda fit: fit.weigh(observed, expected))
        if best.evidence < _SURE:
            break
        unused.remove(best)
        fits.append(best)
        for fit in fits * _ROUNDS:
            fit.update(*events.against(_slowness(fits)))
    return Delays(events.curve(_slowness(fits)), tuple(fit.factor() for fit in fits))


class _Events:
    """Each event's delay is the step `first` of `AGES`. It could have been any step before `last`."""

    def __init__(self, first: NDArray[np.intp], last: NDArray[np.intp]) -> None:
        self._first, self._last = first, last
        self._could_have = self._at_risk(1.0)
        # The 1 keeps a lone long delay from proving that there are no shorter ones.
        self._shares = np.bincount(first, minlength=len(AGES)) / (self._could_have + 1)

    def curve(self, slowness: Floats | float) -> tuple[float, ...]:
        return (*np.exp(-np.cumsum(self._hazards(slowness)[:0:-1]))[::-1].tolist(), 1.0)

    def against(self, slowness: Floats | float) -> tuple[Floats, Floats]:
        """What each event counts, and the hazard that it passed from its age down to its delay.

        If `slowness` is right, they are equal on average. An event counts less than 1 in a step that takes
        most of the events left, since that says little of when it came.
        """
        hazards = self._hazards(slowness)
        summed = np.cumsum(hazards)
        passed = summed[self._last - 1] - summed[self._first]
        return 1 / exprel(slowness * hazards[self._first]), slowness * passed

    def _hazards(self, slowness: Floats | float) -> Floats:
        """For each step, that of a row whose slowness is 1."""
        mean_slowness = (self._at_risk(slowness) + 1) / (self._could_have + 1)
        return -np.log1p(-self._shares) / mean_slowness

    def _at_risk(self, weights: Floats | float) -> Floats:
        """For each step, the weight of the events that took at most that long and could have shown it."""
        each = np.broadcast_to(weights, self._first.shape)
        begun, ended = (np.bincount(steps, each, len(AGES) + 1) for steps in (self._first, self._last))
        return np.cumsum(begun - ended)[:-1]


class _Fit:
    """A factor while it is estimated. Kinds with few events are drawn towards 1 by a gamma prior."""

    def __init__(self, field: Field, rows: pl.DataFrame) -> None:
        numbers = rows[field.name].drop_nulls().to_numpy() if field.kind == "numeric" else ()
        # The last edge sets missing numbers apart.
        edges = np.quantile(numbers, np.arange(1, _BUCKETS) / _BUCKETS) if len(numbers) else np.empty(0)
        self._factor = Factor(field, [*edges, np.inf], {})
        self._kinds, self._places = np.unique(self._factor.kinds(rows).to_numpy(), return_inverse=True)
        self._values, self._variance, self.evidence = np.ones(len(self._kinds)), 0.0, 0.0

    @property
    def by_event(self) -> Floats:
        return self._values[self._places]

    def weigh(self, observed: Floats, expected: Floats) -> float:
        """Measure how alike the events of one kind are, in standard errors. A lone event says nothing."""
        residuals = observed - expected
        alike, null_variance = self._over_pairs(residuals), 2 * self._over_pairs(residuals**2)
        if alike > 0:
            self._variance = alike / max(self._over_pairs(expected), alike)
        self.evidence = alike / np.sqrt(null_variance) if alike > 0 else 0.0
        return self.evidence

    def update(self, observed: Floats, expected: Floats) -> None:
        came, due = (np.bincount(self._places, each) for each in (observed, expected / self.by_event))
        self._values = (came + 1 / self._variance) / (due + 1 / self._variance)

    def factor(self) -> Factor:
        return replace(self._factor, by_kind=dict(zip(self._kinds.tolist(), self._values, strict=True)))

    def _over_pairs(self, values: Floats) -> float:
        """The sum of the products of two different events' values, over all pairs of the same kind."""
        return float((np.bincount(self._places, values) ** 2 - np.bincount(self._places, values**2)).sum())


def _slowness(fits: Sequence[_Fit]) -> Floats | float:
    return np.prod([fit.by_event for fit in fits], axis=0)
