"""Tests that stay valid however often they are looked at.

Each averages a likelihood ratio over the alternatives. Without a difference that average is a martingale, so
by Ville's inequality it ever reaches 1/α with a chance of at most α. This is the mixture sequential
probability ratio test of Johari, Koomen, Pekelis and Walsh, 2017, "Peeking at A/B Tests".
"""

import math

from scipy.optimize import brentq
from scipy.special import betaln

LIFT_ALPHA = 0.05
SPLIT_ALPHA = 0.001
"""A false alarm would void a sound experiment, and a real fault in the split soon shows at any level."""
_TYPICAL_LIFT = 0.05
"""This is τ. Any value that is fixed beforehand is valid, and lifts of about its size are found soonest."""
_SPLIT_PRIOR_UNITS = 10


def half_width(variance: float) -> float:
    """Half the interval around a normal estimate of variance V: √(V (1 + V/τ²) ln((1 + τ²/V) / α²))."""
    ratio = _TYPICAL_LIFT**2 / variance
    return math.sqrt(variance * (1 + 1 / ratio) * math.log((1 + ratio) / LIFT_ALPHA**2))


def growth_needed(variance: float, wanted_half_width: float) -> float:
    """By what factor the sample must grow for the interval to become this narrow."""
    if half_width(variance) <= wanted_half_width:
        return 1.0
    return math.exp(brentq(lambda log: half_width(variance / math.exp(log)) - wanted_half_width, 0, 100))


def split_matches(chosen: int, others: int, share: float) -> bool:
    """Whether `chosen` of the units may have been drawn with the chance `share` each."""
    a, b = _SPLIT_PRIOR_UNITS * share, _SPLIT_PRIOR_UNITS * (1 - share)
    any_share = betaln(a + chosen, b + others) - betaln(a, b)
    this_share = chosen * math.log(share) + others * math.log1p(-share)
    return bool(any_share - this_share < -math.log(SPLIT_ALPHA))
