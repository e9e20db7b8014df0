"""Finds columns of a side table that were computed from the very rows that they are joined to.

An undated table holds for all earlier rows, so a lifetime total or rate in it tells each of those rows about
its own label. A sound column can at best tell a key's true click rate. The clicks that the key then got still
scatter around that rate by chance, by as much as its own rows differ from each other. A leaking column knows
that chance too: keys with next to the same value have click rates that agree better than chance allows.

So keys are put in the column's order, and the squared differences between neighbours' rates are compared with
the sampling variance of those rates (a difference-based estimate, as in von Neumann, 1941, "Distribution of
the Ratio of the Mean Square Successive Difference to the Variance").
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.evaluation.suspicions.outcomes import most_telling_part
from clickgate.objectives.metrics import Floats

Order = NDArray[np.int64]

_STRETCHES = ((0.0, 1.0), (0.0, 0.5), (0.5, 1.0), (0.8, 1.0))
"""Parts of the rows in time. A total may have been taken before the log's end, or over its last days."""
_MOST_ROWS_A_KEY = (4, 30, math.inf)
"""Keys with few rows are also tried apart: among the others, real differences drown what chance explains."""
_LEAST_EXPLAINED, _MOST_EXPLAINED = 0.05, 0.25
"""The bounds on the share of the scatter that a sound column may explain."""
_STANDARD_ERRORS = 4.5
_OVERLAP = 1.5
"""Each key is in two differences, which raises the variance of their sum by this factor."""
_FEW_LEVELS = 8
"""A number with no more values than this is a code, and one of its values may well rule out a click."""
_FEWEST_BARREN_KEYS, _FEWEST_EXPECTED_CLICKS = 10, 25


@dataclass(frozen=True)
class _Totals:
    """Each key's number of rows and mean label, over one stretch of the rows."""

    rows: Floats
    rate: Floats
    variance: Floats
    """The sampling variance of `rate`, for keys with at least two rows."""

    @classmethod
    def of(cls, keys: Order, labels: Floats, weights: Floats, count: int) -> "_Totals":
        rows, total, squares = (np.bincount(keys, weights * labels**power, count) for power in range(3))
        rate = total / np.maximum(rows, 1)
        return cls(
            rows.astype(np.float64), rate, (squares / np.maximum(rows, 1) - rate**2) / np.maximum(rows - 1, 1)
        )

    def scatter(self, order: Order, most_rows: float) -> tuple[Floats, Floats]:
        """Between neighbours in `order`: the squared difference in rate, and what chance makes of it."""
        rows = self.rows[order]
        order = order[(rows >= 2) & (rows <= most_rows)]
        rows, variance = self.rows[order], self.variance[order]
        weight = 1 / (1 / rows[1:] + 1 / rows[:-1])
        return weight * np.diff(self.rate[order]) ** 2, weight * (variance[1:] + variance[:-1])


def find_leaks(
    table: pl.DataFrame, keys: Order, labels: Floats, weights: Floats, *, are_clicks: bool
) -> dict[str, str]:
    """The columns of `table` that know the labels, each with what gives it away.

    `keys` holds the row of `table` for each label. The labels are in time order.
    """
    # Weights of 1 or more stand for that many rows. Smaller ones would understate the rows' number.
    weights = weights if weights.min() >= 1 else (weights > 0).astype(np.float64)
    parts = (slice(int(start * len(keys)), int(end * len(keys))) for start, end in _STRETCHES)
    stretches = [_Totals.of(keys[part], labels[part], weights[part], table.height) for part in parts]
    whole = stretches[0]
    shuffled = np.random.default_rng(0).permutation(table.height)
    by_rows = _sorted(shuffled, whole.rows)
    sound = 1 - _explained_by_context(float(np.average(labels, weights=weights)) if are_clicks else None)
    trials = [
        (totals, most_rows, sound * _scatter_by_design(*totals.scatter(by_rows, most_rows)))
        for totals, most_rows in itertools.product(stretches, _MOST_ROWS_A_KEY)
    ]
    amounts = {cells.name: cells.to_numpy() for cells in table if cells.dtype.is_float()}
    found = {}
    for cells in table:
        for values, is_amount in _as_numbers(cells, whole):
            orders = (
                _orders(values, whole, shuffled, amounts)
                if is_amount
                else [_sorted(by_rows, _band(whole.rows), values)]
            )
            if are_clicks and any(_is_barren(values, is_amount, totals) for totals in stretches):
                found[cells.name] = f"no key has a click where it is {'at its lowest or ' * is_amount}missing"
            elif any(
                _is_too_even(*totals.scatter(order, most_rows), least)
                for order in orders
                for totals, most_rows, least in trials
            ):
                found[cells.name] = "it knows each key's labels more exactly than chance allows"
    return found


def _as_numbers(cells: pl.Series, totals: _Totals) -> Iterator[tuple[Floats, bool]]:
    """The column as numbers with NaN for missing ones, and whether their size means anything."""
    if cells.dtype == pl.List(pl.Float32):
        yield most_telling_part(cells, totals.rate).to_numpy(), True
    elif isinstance(cells.dtype, pl.List):
        yield cells.list.len().cast(pl.Float64).to_numpy(), True
    elif cells.dtype.is_float():
        yield cells.to_numpy(), True
    else:
        yield cells.rank("dense").cast(pl.Float64).to_numpy(), False
        if (spelled := cells.cast(pl.Float64, strict=False)).count() == cells.count():
            yield spelled.to_numpy(), True


def _orders(values: Floats, totals: _Totals, shuffled: Order, amounts: dict[str, Floats]) -> list[Order]:
    """Orders in which neighbours would have one rate, if `values` were a rate or a total of the labels."""
    orders = [
        _sorted(shuffled, values),
        _sorted(shuffled, values / np.maximum(totals.rows, 1)),
        _sorted(shuffled, _band(totals.rows), values),
    ]
    # The table may also hold the impressions that the total is out of.
    rate, total = float(np.average(totals.rate, weights=totals.rows)), float(np.nansum(values))
    for other in amounts.values():
        if 0.5 * total < rate * np.nansum(other) < 2 * total and not (values > other).any():
            orders.append(_sorted(shuffled, values / np.maximum(other, 1e-9)))
    return orders


def _sorted(order: Order, *by: Floats) -> Order:
    """`order` sorted by the first of `by`, then by the next. Ties keep their order."""
    return order[np.lexsort([one[order] for one in reversed(by)])]


def _band(rows: Floats) -> Floats:
    """Keys with about as many rows share a band. Up to six rows, each number has its own."""
    return np.round(np.log(np.maximum(rows, 1)) / math.log(1.2))


def _explained_by_context(click_rate: float | None) -> float:
    """The share of the labels' variance that a sound column may explain by knowing a key's contexts.

    A key's rows also differ in their context. The share that this explains falls as clicks get rarer.
    """
    if click_rate is None:
        return _MOST_EXPLAINED
    return min(_LEAST_EXPLAINED + 0.6 * min(click_rate, 1 - click_rate), _MOST_EXPLAINED)


def _scatter_by_design(observed: Floats, by_chance: Floats) -> float:
    """The share of chance's scatter that there is without any column.

    Where non-clicks were drawn for each click, or a page takes one click, rates are even by design.
    """
    return min(observed.sum() / by_chance.sum(), 1) if by_chance.sum() > 1e-9 else 0


def _is_too_even(observed: Floats, by_chance: Floats, least: float) -> bool:
    shortfall = least * by_chance - observed
    return bool(
        least and shortfall.sum() > _STANDARD_ERRORS * math.sqrt(_OVERLAP * np.square(shortfall).sum())
    )


def _is_barren(values: Floats, is_amount: bool, totals: _Totals) -> bool:
    """Whether the keys without a value, or with the lowest, have none of the many clicks expected of them.

    A total of zero shows so even where most of the totals come from before the log.
    """
    has_rows = totals.rows > 0
    values, rows, clicks = values[has_rows], totals.rows[has_rows], (totals.rate * totals.rows)[has_rows]
    levels = np.unique(values[~np.isnan(values)])
    blanks = [np.isnan(values), *([values == levels[0]] if is_amount and len(levels) > _FEW_LEVELS else [])]
    for blank in blanks:
        if _FEWEST_BARREN_KEYS <= blank.sum() < len(blank) and not clicks[blank].any():
            if rows[blank].mean() > rows[~blank].mean():
                continue  # Totals are zero for keys with few rows. These are another kind, such as bots.
            # A sound column changes the rate gradually, so the keys next in order say what to expect.
            others = np.flatnonzero(~blank)
            nearest = others[np.argsort(values[others])[: blank.sum()]]
            rate = min(clicks.sum() / rows.sum(), clicks[nearest].sum() / rows[nearest].sum())
            if rate * rows[blank].sum() >= _FEWEST_EXPECTED_CLICKS:
                return True
    return False
