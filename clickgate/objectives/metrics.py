"""Measures of how well scores fit their labels: AUC, log loss and RMSE. Each takes row weights."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clickgate.config.values import Frozen

Floats = NDArray[np.float64]
AnyFloats = NDArray[np.floating]

# A float32 probability cannot come closer to 1 than this, and a certain miss must not cost infinity.
_SMALLEST_PROBABILITY = 1e-7


class Measures(Frozen):
    """The measures of some scores. One is None if it is another task's, or if the rows lack a class."""

    rows: int
    clicks: int | None = None
    auc: float | None = None
    log_loss: float | None = None
    normalised_entropy: float | None = None
    """Log loss over the entropy of these rows' own click rate (He et al., 2014, "Practical Lessons from
    Predicting Clicks on Ads at Facebook")."""
    calibration: float | None = None
    """Predicted over observed clicks."""
    grouped_auc: float | None = None
    rmse: float | None = None


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that a click outscores a non-click, a tie counting half. NaN where undefined."""
    y, p, w = as_floats(labels, scores, weights)
    if not np.isfinite(p).all():
        return math.nan
    _, level = np.unique(p, return_inverse=True)
    clicks, others = np.bincount(level, w * y), np.bincount(level, w * (1 - y))
    return ratio((clicks * (np.cumsum(others) - others / 2)).sum(), clicks.sum() * others.sum())


def grouped_auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, groups: ArrayLike) -> float:
    """The mean of each group's own AUC, weighted by its rows' weight, over groups with both classes.

    This is the user-weighted AUC of Zhou et al. (2018), "Deep Interest Network for Click-Through Rate
    Prediction".
    """
    y, p, w = as_floats(labels, scores, weights)
    if not len(y) or not np.isfinite(p).all():
        return math.nan
    group = group_numbers(groups)
    placement, share = placements_in_groups(y, p, w, group)
    return mean(np.bincount(group, share * placement)[group] / 2, w * (share > 0))


def placements_in_groups(
    labels: Floats, scores: Floats, weights: Floats, group: NDArray[np.int64]
) -> tuple[Floats, Floats]:
    """Return each row's placement and its share of its class's weight, both within the row's group.

    A placement is the share of the other class against which the row is ordered rightly. The share is 0 in a
    group that lacks a class.
    """
    levels, level = np.unique(scores, return_inverse=True)
    _, cell = np.unique(group * len(levels) + level, return_inverse=True)
    clicked = labels > 0.5
    clicks, others = (np.bincount(group, weights * side)[group] for side in (clicked, ~clicked))
    both = (clicks > 0) & (others > 0)
    share = np.divide(weights, np.where(clicked, clicks, others), out=np.zeros(len(labels)), where=both)

    def below(side: NDArray[np.bool_]) -> Floats:
        tied, totals = np.bincount(cell, share * side), np.bincount(group, share * side)
        return (np.cumsum(tied) - tied / 2)[cell] - (np.cumsum(totals) - totals)[group]

    return np.where(clicked, below(~clicked), 1 - below(clicked)), share


def log_loss(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, p, w = as_floats(labels, scores, weights)
    return mean(row_losses(y, p), w)


def rmse(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, p, w = as_floats(labels, scores, weights)
    return math.sqrt(mean((p - y) ** 2, w))


def row_losses(labels: Floats, scores: Floats) -> Floats:
    p = np.clip(scores, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    return -(labels * np.log(p) + (1 - labels) * np.log(1 - p))


def entropy(rate: float) -> float:
    return -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate)) if 0 < rate < 1 else math.nan


def mean(values: Floats, weights: Floats) -> float:
    return ratio((values * weights).sum(), weights.sum())


def ratio(above: float, below: float) -> float:
    return float(above / below) if below else math.nan


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def group_numbers(groups: ArrayLike) -> NDArray[np.int64]:
    """Each row's group as 0, 1, 2, ... A row without a key is a group of its own."""
    import polars as pl

    keys = groups if isinstance(groups, pl.Series) else pl.Series(np.asarray(groups).tolist(), strict=False)
    numbers = keys.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    keyless = numbers < 0
    numbers[keyless] = numbers.max(initial=-1) + 1 + np.arange(keyless.sum())
    return numbers


def as_floats(
    labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    y, p = np.asarray(labels, dtype=np.float64), np.asarray(scores, dtype=np.float64)
    w = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=np.float64)
    if not y.shape == p.shape == w.shape:
        raise ValueError(f"labels {y.shape}, scores {p.shape} and weights {w.shape} must have one shape")
    return y, p, w
