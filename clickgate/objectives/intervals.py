"""How far a measure could be from its true value.

To first order a measure's error is a sum of one term a row, its influence. The influence of a paired
difference is the difference of the influences, and the variance is the sum of their squares: for AUC
that is DeLong's method. Rows of one user are not independent, so their terms are added before squaring.

DeLong, DeLong and Clarke-Pearson (1988), "Comparing the Areas under Two or More Correlated Receiver Operating
Characteristic Curves: A Nonparametric Approach".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clickgate.objectives.metrics import Floats, as_floats, entropy, mean, placements_in_groups, row_losses

Groups = NDArray[np.int64] | None

TWO_SIDED_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    """The standard error."""

    def interval(self, z: float) -> tuple[float, float]:
        return self.value - z * self.error, self.value + z * self.error


@dataclass(frozen=True)
class Influence:
    """A measure's value, and one term a row for how far that row moves it."""

    value: float
    terms: Floats

    def __sub__(self, other: "Influence") -> "Influence":
        return Influence(self.value - other.value, self.terms - other.terms)

    def estimate(self, groups: Groups = None) -> Estimate:
        variance = np.square(self.terms).sum()
        if groups is not None:
            # The terms add up to zero, so a handful of groups would claim a certainty that is not there.
            variance = max(variance, np.square(np.bincount(groups, self.terms)).sum())
        return Estimate(self.value, math.sqrt(variance))


def auc_interval(
    labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[float, float]:
    """DeLong's two-sided 95% interval. NaN where AUC is undefined."""
    y, p, w = as_floats(labels, scores, weights)
    if not (0 < mean(y, w) < 1 and np.isfinite(p).all()):
        return math.nan, math.nan
    low, high = auc_influence(y, p, w).estimate().interval(TWO_SIDED_95)
    return max(low, 0.0), min(high, 1.0)


def auc_influence(labels: Floats, scores: Floats, weights: Floats) -> Influence:
    """AUC, with each row's influence on it. The rows must hold both classes."""
    _, level = np.unique(scores, return_inverse=True)
    # A label need not be 0 or 1 (see `maturity`), so every row has a share in each class.
    as_click, as_other = (side / side.sum() for side in (weights * labels, weights * (1 - labels)))
    clicks, others = np.bincount(level, as_click), np.bincount(level, as_other)
    others_below = np.cumsum(others) - others / 2
    clicks_above = 1 - np.cumsum(clicks) + clicks / 2
    value = float((clicks * others_below).sum())
    return Influence(
        value, as_click * (others_below[level] - value) + as_other * (clicks_above[level] - value)
    )


def grouped_auc_influence(
    labels: Floats, scores: Floats, weights: Floats, groups: NDArray[np.int64]
) -> Influence:
    """AUC by group, with each row's influence on it. At least one group must hold both classes.

    A row's term is its influence on its own group's AUC, plus its share of how far that is from the mean.
    """
    placement, share = placements_in_groups(labels, scores, weights, groups)
    own_auc = np.bincount(groups, share * placement)[groups] / 2
    counted = weights * (share > 0)
    value = mean(own_auc, counted)
    within = np.bincount(groups, counted)[groups] * share * (placement - own_auc)
    return Influence(value, (within + counted * (own_auc - value)) / counted.sum())


def entropy_influence(labels: Floats, scores: Floats, weights: Floats) -> Influence:
    """Normalised entropy, with each row's influence on it. The rows must hold both classes."""
    loss, rate = mean_influence(row_losses(labels, scores), weights), mean_influence(labels, weights)
    base = entropy(rate.value)
    slope = math.log((1 - rate.value) / rate.value)
    value = loss.value / base
    return Influence(value, (loss.terms - value * slope * rate.terms) / base)


def calibration_influence(labels: Floats, scores: Floats, weights: Floats) -> Influence:
    """ln(predicted / observed), with each row's influence on it. The rows must hold a click."""
    return logarithm_of(mean_influence(scores, weights)) - logarithm_of(mean_influence(labels, weights))


def rmse_influence(labels: Floats, scores: Floats, weights: Floats) -> Influence:
    """-ln(RMSE): higher is better, and a difference is the share by which RMSE falls."""
    squared = logarithm_of(mean_influence((scores - labels) ** 2, weights))
    return Influence(-squared.value / 2, -squared.terms / 2)


def mean_influence(values: Floats, weights: Floats) -> Influence:
    """The weighted mean, with each row's influence on it."""
    value = mean(values, weights)
    return Influence(value, weights * (values - value) / weights.sum())


def logarithm_of(influence: Influence) -> Influence:
    value = max(influence.value, 1e-30)
    return Influence(math.log(value), influence.terms / value)
