"""How good scores are. Every measure takes row weights."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clickgate.config.values import Frozen

Floats = NDArray[np.float64]
AnyFloats = NDArray[np.floating]

# A float32 probability cannot come closer to 1 than this, and a certain miss must not cost infinity.
_SMALLEST_PROBABILITY = 1e-7


class Measures(Frozen):
    """A measure is None where it is undefined: another task's, or without both classes."""

    rows: int
    clicks: int | None = None
    auc: float | None = None
    log_loss: float | None = None
    normalised_entropy: float | None = None
    """Log loss over the entropy of these rows' own click rate."""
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
    """The mean of each group's own AUC, weighted by its rows' weight, over groups with both classes."""
    y, p, w = as_floats(labels, scores, weights)
    if not len(y) or not np.isfinite(p).all():
        return math.nan
    group = group_numbers(groups)
    levels, level = np.unique(p, return_inverse=True)
    cells, cell = np.unique(group * len(levels) + level, return_inverse=True)
    owner = cells // len(levels)
    clicks, others = np.bincount(cell, w * y), np.bincount(cell, w * (1 - y))
    group_clicks, group_others = np.bincount(owner, clicks), np.bincount(owner, others)
    earlier_groups = np.cumsum(group_others) - group_others
    wins = np.bincount(owner, clicks * (np.cumsum(others) - others / 2 - earlier_groups[owner]))
    both = (group_clicks > 0) & (group_others > 0)
    size = np.bincount(group, w).astype(np.float64)
    return mean(wins[both] / (group_clicks * group_others)[both], size[both])


def log_loss(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, p, w = as_floats(labels, scores, weights)
    return mean(row_losses(y, p), w)


def rmse(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, p, w = as_floats(labels, scores, weights)
    return math.sqrt(mean((p - y) ** 2, w))


def row_losses(labels: Floats, scores: Floats) -> Floats:
    p = np.clip(scores, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    return -np.log(np.where(labels > 0.5, p, 1 - p))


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
