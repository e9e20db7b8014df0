"""Tells a challenger that has adapted to a caller's mistake from one that has followed the world.

Either is better than the champion on the holdout, and worse on the traffic from before the change. But a
mistake touches only the columns that were sent wrongly: with those set aside, the old model does as well
today as it did. Once the caller is mended, the old traffic is back, so such a challenger waits for a person.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from clickgate.config.schema import TIME
from clickgate.gate.comparisons import Z_995
from clickgate.gate.evidence import Holdout
from clickgate.gate.importance import Shuffling
from clickgate.gate.verdict import Check, listed
from clickgate.measures.buckets import bucketed, groupings
from clickgate.measures.intervals import Estimate, calibration_influence, entropy_influence
from clickgate.measures.metrics import Floats, mean

Score = Callable[[pl.DataFrame], Floats]

_MUCH_WORSE = 0.02
"""In AUC, in normalised entropy, or as a share of RMSE."""
_MOVED = 0.07
"""The Jensen-Shannon distance from which a column has changed."""
_SKILL_LOST, _RATE_MOVED = 0.25, 0.1
"""The world has changed if the other columns tell this share less, or the click rate is off by this share."""
_SHUFFLED_ROWS = 10_000


@dataclass(frozen=True)
class EarlierTraffic:
    """The holdout of a version that is or was the champion, with that version's model."""

    version: str
    rows: Holdout
    challenger_scores: Floats
    score: Score
    unknown_counts: Callable[[pl.DataFrame], dict[str, int]]
    reference: pl.DataFrame
    """A sample of the rows that the version knew, in time order."""


def worse_by(rows: Holdout, ours: Floats, theirs: Floats) -> str | None:
    """The measure by which `ours` are surely much worse than `theirs`: `quality`, `entropy` or neither."""
    losses = {"quality": rows.quality(theirs) - rows.quality(ours)}
    if rows.task.predicts_clicks:
        mine, other = (entropy_influence(rows.labels, scores, rows.weights) for scores in (ours, theirs))
        losses["entropy"] = mine - other
    for measure, loss in losses.items():
        if loss.value > _MUCH_WORSE and loss.estimate(rows.users).interval(Z_995)[0] > 0:
            return measure
    return None


def earlier_traffic_check(doubtful: Iterable[EarlierTraffic], today: Holdout, challenger: Shuffling) -> Check:
    """`doubtful` is the traffic on which the challenger is much worse than the champion.

    `today` is the holdout with the champion's fields, and `challenger` shuffles it with the challenger's.
    """
    detail = "It is not much worse than the champion on the holdouts of the latest champions."
    for earlier in doubtful:
        before, theirs = earlier.rows, earlier.score(earlier.rows.rows)
        if not (measure := worse_by(before, earlier.challenger_scores, theirs)):
            continue
        first, last = before.rows.select(pl.min(TIME), pl.max(TIME).alias("last")).row(0)
        found = (
            f"On the traffic of {first:%F %R} to {last:%F %R} UTC it has "
            f"{_figures(before, measure, earlier.challenger_scores, theirs)} for {earlier.version}"
        )
        changes = _changed_columns(earlier, today, challenger)
        if changes and not _world_has_changed(earlier, today, list(changes), measure):
            how = "; ".join(f"{name}: {change}" for name, change in changes.items())
            detail = (
                f"{found}. Since then the {listed(list(changes))} changed ({how}), and the other fields mean "
                "what they did. If a caller sends it wrongly, mend the caller and keep the champion."
            )
            return Check.holding("earlier_traffic", detail, changes)
        reason = (
            "fields whose values have not changed now mean something else"
            if changes
            else "no input has changed"
        )
        detail = f"{found}, but {reason}: the world has moved."
    return Check.passing("earlier_traffic", detail)


def _figures(rows: Holdout, measure: str, ours: Floats, theirs: Floats) -> str:
    title, key = (rows.task.metric, rows.task.metric.lower())
    if measure == "entropy":
        title, key = "normalised entropy", "normalised_entropy"
    mine, other = (getattr(rows.measure(scores), key) for scores in (ours, theirs))
    return f"{title} {mine:.3f}, against {other:.3f}"


def _changed_columns(earlier: EarlierTraffic, today: Holdout, challenger: Shuffling) -> dict[str, str]:
    """Those whose values have moved, have become unknown or have lost their meaning, each with how."""
    before, schema, changes = earlier.rows.rows, today.schema, {}
    known = earlier.reference.filter(pl.col(TIME) <= before[TIME].max())
    known = known if known.height >= before.height else before
    usual_groups = groupings(known[TIME], timedelta(hours=1))
    unknown = [earlier.unknown_counts(rows) for rows in (before, today.rows)]
    then = Shuffling(earlier.rows, earlier.score, _SHUFFLED_ROWS)
    for name, _ in schema.fields:
        if name in _moving_by_nature(today):
            continue
        buckets = bucketed(known[name], today.rows[name], usual_groups[0])
        was, now = (
            (counts.get(name, 0) + rows[name].null_count()) / rows.height
            for counts, rows in zip(unknown, (before, today.rows), strict=True)
        )
        if now - was > max((1 - was) / 2, 0.05):
            changes[name] = f"unknown or missing values went from {was:.0%} to {now:.0%} of rows"
        elif buckets.distance() > math.hypot(
            max(_MOVED, buckets.usual_distance(usual_groups)), buckets.noise()
        ):
            changes[name] = buckets.largest_move()
        # Values that are sent with the wrong rows look as they always did, but no model can use them.
        elif (
            name in dict(challenger.rows.schema.fields)
            and (worth := then.loss([name]).low) > _MUCH_WORSE / 2
            and challenger.loss([name]).high < worth / 2
        ):
            changes[name] = "it no longer tells anything about the label"
    return {name: how for name, how in changes.items() if schema.sources([name]) & changes.keys() == {name}}


def _moving_by_nature(rows: Holdout) -> set[str]:
    """The fields that follow the clock or the volume of traffic."""
    schema = rows.schema
    moving = schema.history_names | {name for name, derived in schema.derived.items() if derived.time}
    return {name for name, _ in schema.fields if schema.sources([name]) & moving}


def _world_has_changed(earlier: EarlierTraffic, today: Holdout, changed: Sequence[str], measure: str) -> bool:
    """Whether the old model is surely worse today even where the changed columns are out of play.

    On both sides those columns get the values of randomly drawn earlier rows.
    """
    before, schema = earlier.rows, today.schema
    aside = _moving_by_nature(today) | {n for n, _ in schema.fields if schema.sources([n]) & {*changed}}
    skills, biases = [], []
    for side in (before, today):
        donors = np.random.default_rng(0).choice(
            before.rows.height, side.rows.height, p=before.weights / before.weights.sum()
        )
        scores = earlier.score(side.rows.with_columns(before.rows[name].gather(donors) for name in aside))
        constant = np.full(len(scores), mean(side.labels, side.weights))
        skills.append((side.quality(scores) - side.quality(constant)).estimate(side.users))
        if measure == "entropy":
            biases.append(calibration_influence(side.labels, scores, side.weights).estimate(side.users))
    lost = _difference(*skills)
    if lost.value > _SKILL_LOST * skills[0].value and lost.interval(Z_995)[0] > 0:
        return True
    # A click rate that has moved excuses a challenger that is off in its level alone.
    moved = _difference(*biases) if biases else Estimate(0, 0)
    return abs(moved.value) > max(_RATE_MOVED, Z_995 * moved.error)


def _difference(first: Estimate, second: Estimate) -> Estimate:
    return Estimate(first.value - second.value, math.hypot(first.error, second.error))
