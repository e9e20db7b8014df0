"""Estimates the click rate of an order that was not served, from requests whose first candidate was drawn.

A request counts if the draw gave the candidate that the order puts first, and it then counts by the inverse
of that candidate's chance. The sum is divided by that of the weights: Swaminathan and Joachims (2015), "The
Self-Normalized Estimator for Counterfactual Learning".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from clickgate.config.values import Frozen
from clickgate.health.experiment.lift import MIN_CLICKERS, Lift
from clickgate.objectives.intervals import TWO_SIDED_95, Groups, Influence, logarithm_of, mean_influence
from clickgate.objectives.metrics import Floats

MOST_UNCOVERED = 0.1


@dataclass(frozen=True)
class Picks:
    """For each request, about the candidate that an order puts first."""

    chances: Floats
    """Its chance of being drawn."""
    were_drawn: NDArray[np.bool_]


class Rate(Frozen):
    """The share of first candidates that are clicked, with its 95% interval."""

    value: float
    low: float
    high: float


class OffPolicy(Frozen):
    requests: int
    """The exploring requests whose first candidate was shown, and whose wait for clicks has passed."""
    uncovered: float
    """The share of them in which a first candidate of either order had next to no chance of being drawn."""
    clicks: float
    """How many clicks of equal weight the estimate rests on, for the order that has fewer."""
    click_rate: Rate | None = None
    """It is None if the logs cannot tell, as the next two are."""
    served_click_rate: Rate | None = None
    """That of the order which the service gives when it does not explore."""
    lift: Lift | None = None


def estimate(other: Picks, served: Picks, clicked: Floats, users: Groups) -> OffPolicy:
    """A chance below 1/√requests would let one click sway the result, so such requests are left out.

    The intervals then allow for their click rate being anywhere between zero and twice the others'.
    """
    requests = len(clicked)
    is_covered = np.minimum(other.chances, served.chances) * math.sqrt(requests) >= 1
    inverses = [
        np.divide(1, one.chances, out=np.zeros(requests), where=is_covered) for one in (other, served)
    ]
    weights = [inverse * one.were_drawn for inverse, one in zip(inverses, (other, served), strict=True)]
    uncovered = 1 - is_covered.sum() / requests if requests else 0.0
    clicks, others = (min(_effective(own * side) for own in weights) for side in (clicked, 1 - clicked))
    found = OffPolicy(requests=requests, uncovered=uncovered, clicks=clicks)
    if uncovered > MOST_UNCOVERED or min(clicks, others) < MIN_CLICKERS:
        return found
    rates = [mean_influence(clicked, own) for own in weights]
    # Heavy weights that happen not to have been drawn are missing from the sample's own variance.
    spreads = [rate.value * (1 - rate.value) / is_covered.sum() ** 2 for rate in rates]
    ours, theirs = (
        _rate(rate, max(rate.estimate(users).error, math.sqrt(spread * inverse.sum())), uncovered)
        for rate, spread, inverse in zip(rates, spreads, inverses, strict=True)
    )
    differ = (other.chances != served.chances) | (other.were_drawn != served.were_drawn)
    expected = sum(s * i[differ].sum() / r.value**2 for s, i, r in zip(spreads, inverses, rates, strict=True))
    ratio = logarithm_of(rates[0]) - logarithm_of(rates[1])
    width = math.exp(TWO_SIDED_95 * max(ratio.estimate(users).error, math.sqrt(expected)))
    value = ours.value / theirs.value
    lift = Lift(
        value=value - 1, low=value / width * (1 - uncovered) - 1, high=value * width * (1 + uncovered) - 1
    )
    return found.model_copy(update={"click_rate": ours, "served_click_rate": theirs, "lift": lift})


def _effective(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _rate(mean: Influence, error: float, uncovered: float) -> Rate:
    """The interval is symmetric in the logit, which suits a rate near zero."""
    width = TWO_SIDED_95 * error / (mean.value * (1 - mean.value))
    low, high = expit(logit(mean.value) + np.array([-width, width]))
    return Rate(value=mean.value, low=low * (1 - uncovered), high=min(high * (1 + uncovered), 1))
