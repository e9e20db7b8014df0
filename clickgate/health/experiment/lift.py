"""Compares the click rates of two arms, and says whether one has won.

A user's impressions are not independent, so the user is the unit of every variance.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from clickgate.config.values import Frozen
from clickgate.health.experiment import sequential
from clickgate.objectives.metrics import Floats

Outcome = Literal["canary wins", "champion wins", "level", "undecided", "uneven split"]

MIN_USERS = 100
MIN_CLICKERS = 25
"""With fewer users in an arm, or fewer who clicked, the estimate is too far from normal for an interval."""


@dataclass(frozen=True)
class Users:
    """One arm's totals, for each of its users."""

    impressions: Floats
    clicks: Floats


class Arm(Frozen):
    """The totals of the canary or of the champion."""

    users: int
    impressions: int
    clicks: int
    click_rate: float | None


class Lift(Frozen):
    """One click rate over the other, less 1, with its 95% interval."""

    value: float
    low: float
    high: float


class Split(Frozen):
    """Whether the canary got the share of users that it was meant to have."""

    share: float
    observed: float | None
    """The canary's share of the users."""
    matches: bool


class Comparison(Frozen):
    outcome: Outcome
    arms: dict[Literal["canary", "champion"], Arm]
    lift: Lift | None
    """It is None while an arm is too small."""
    split: Split
    more_impressions: int | None
    """How many a decision needs if the lift stays as it is, or None if that cannot be told."""


def compare(canary: Users, champion: Users, *, share: float, margin: float) -> Comparison:
    """Compare the arms. They are level once the whole interval lies within `margin` of no lift."""
    ours, theirs = _totals(canary), _totals(champion)
    users = ours.users + theirs.users
    matches = sequential.split_matches(ours.users, theirs.users, share)
    outcome: Outcome = "undecided"
    lift = more = None
    if _is_large_enough(canary) and _is_large_enough(champion) and (variance := _variance(canary, champion)):
        log_ratio, width = math.log(_rate(canary) / _rate(champion)), sequential.half_width(variance)
        low, value, high = (math.expm1(min(log_ratio + side * width, 50)) for side in (-1, 0, 1))
        lift = Lift(value=value, low=low, high=high)
        outcome = _outcome(lift, margin)
        # The widest interval that would exclude no lift, or else fit within the margin.
        enough = max(abs(log_ratio), min(math.log1p(margin) - log_ratio, log_ratio - math.log1p(-margin)))
        more = math.ceil(
            (sequential.growth_needed(variance, enough) - 1) * (ours.impressions + theirs.impressions)
        )
    return Comparison(
        outcome=outcome if matches else "uneven split",
        arms={"canary": ours, "champion": theirs},
        lift=lift,
        split=Split(share=share, observed=ours.users / users if users else None, matches=matches),
        more_impressions=more if matches else None,
    )


def _outcome(lift: Lift, margin: float) -> Outcome:
    if lift.low > 0:
        return "canary wins"
    if lift.high < 0:
        return "champion wins"
    return "level" if -margin <= lift.low and lift.high <= margin else "undecided"


def _variance(canary: Users, champion: Users) -> float:
    """The variance of the logarithm of the ratio of the click rates.

    A small arm that happens to hold none of the heaviest users understates its own variance. So the variance
    is never taken to be less than what all the users together would give to arms of these sizes.
    """
    both = Users(np.r_[canary.impressions, champion.impressions], np.r_[canary.clicks, champion.clicks])
    share = len(canary.clicks) / len(both.clicks)
    pooled = _log_rate_variance(both) / (share * (1 - share))
    return max(_log_rate_variance(canary) + _log_rate_variance(champion), pooled)


def _log_rate_variance(arm: Users) -> float:
    """The variance of the log of an arm's rate: Σ (clicks - rate × impressions)² / (Σ clicks)², over users.

    This is the delta method (Deng, Knoblich and Lu, 2018, "Applying the Delta Method in Metric Analytics").
    """
    return float(np.square(arm.clicks - _rate(arm) * arm.impressions).sum() / arm.clicks.sum() ** 2)


def _rate(arm: Users) -> float:
    return float(arm.clicks.sum() / arm.impressions.sum())


def _is_large_enough(arm: Users) -> bool:
    return (
        len(arm.clicks) >= MIN_USERS and int(np.count_nonzero(arm.clicks)) >= MIN_CLICKERS and _rate(arm) > 0
    )


def _totals(arm: Users) -> Arm:
    users, impressions, clicks = len(arm.clicks), int(arm.impressions.sum()), int(arm.clicks.sum())
    return Arm(users=users, impressions=impressions, clicks=clicks, click_rate=_rate(arm) if users else None)
