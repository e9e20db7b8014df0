"""Estimates how long an objective's events take to follow their impressions.

A young impression can show only its short delays, so a plain histogram would understate them. The estimator
of Lynden-Bell (1971) corrects for that. It works down from the longest delay: of the events that took at most
d, and whose impression is old enough to have shown d, it counts the share that took about d.
"""

from datetime import timedelta

import numpy as np

from clickgate.objectives.metrics import Floats

AGES = np.concatenate([[0], np.geomspace(1e-5, 1, 61)])
"""The ages, as shares of the wait, at which the curve is given."""
_FEWEST_EVENTS = 30


def arrival_curve(delays: Floats, ages: Floats) -> tuple[float, ...]:
    """For each of `AGES`, the share of the events that have come by then. It is empty if they are too few.

    Each event has its delay and the age of its impression, both as shares of the wait.
    """
    if len(delays) < _FEWEST_EVENTS:
        return ()
    first, last = np.searchsorted(AGES, delays.clip(0, 1)), np.searchsorted(AGES, ages, "right")
    shown, size = first < last, len(AGES) + 1
    took = np.bincount(first[shown], minlength=size)
    could_have = np.cumsum(took - np.bincount(last[shown], minlength=size))
    # The 1 keeps a lone long delay from proving that there are no shorter ones.
    earlier = 1 - (took / (could_have + 1))[1:-1]
    return (*np.cumprod(earlier[::-1])[::-1].tolist(), 1.0)


def maturity_at(curve: tuple[float, ...], ages: Floats, wait: timedelta) -> Floats:
    """The share of its events that an impression has had at each age, in seconds."""
    shares = ages / (wait.total_seconds() or 1)
    return np.interp(shares, AGES, curve, left=0) if curve else (shares >= 1).astype(np.float64)
