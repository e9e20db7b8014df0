"""Tells a challenger that has adapted to a caller's mistake from one that has followed the world.

Either is better than the champion on the holdout, and worse on the traffic from before the change. But a
mistake touches only the columns that were sent wrongly: with those set aside, the old model does as well
today as it did. Once the caller is mended, the old traffic is back, so such a challenger waits for a person.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.config.schema import TIME
from clickgate.evaluation.comparisons import ONE_SIDED_995
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.evaluation.verdict import Check, listed
from clickgate.objectives.buckets import bucketed, groupings
from clickgate.objectives.intervals import Estimate, Influence, calibration_influence, entropy_influence
from clickgate.objectives.metrics import Floats, mean

Score = Callable[[pl.DataFrame], Floats]

_MUCH_WORSE = 0.02
"""In AUC, in normalised entropy, or as a share of RMSE."""
_MOVED = 0.07
"""The Jensen-Shannon distance from which a column has changed."""
_SKILL_LOST, _RATE_MOVED = 0.25, 0.1
"""The world has changed if the other columns tell this share less, or the click rate is off by this share."""
_SHUFFLED_ROWS = 10_000


@dataclass(frozen=True)
class Scorer:
    """A model, and some rows with the fields that it reads."""

    score: Score
    rows: pl.DataFrame

    @cached_property
    def scores(self) -> Floats:
        return self.score(self.rows)

    def scores_without(self, names: Collection[str]) -> Floats:
        """The scores when these fields are shuffled among the rows."""
        order = np.random.default_rng(0).permutation(self.rows.height)
        present = (name for name in names if name in self.rows.columns)
        return self.score(self.rows.with_columns(self.rows[name].gather(order) for name in present))


@dataclass(frozen=True)
class EarlierTraffic:
    """The holdout of a version that is or was the champion, which `own` scores as that version does."""

    version: str
    rows: Holdout
    challenger: Scorer
    champion: Scorer
    own: Scorer
    unknown_counts: Callable[[pl.DataFrame], dict[str, float]]
    reference: pl.DataFrame
    """A sample of the rows that the version knew, in time order."""


class _Loss(NamedTuple):
    words: str
    is_of_level: bool = False
    """The rows are still ranked as well, but their probabilities are worse."""


def is_doubtful(rows: Holdout, challenger: Scorer, champion: Scorer, gain: float) -> bool:
    """Whether earlier `rows` need a closer look. `gain` is the challenger's over the champion today."""
    return gain > _MUCH_WORSE / 2 or _loss(rows, challenger, champion, ()) is not None


def earlier_traffic_check(doubtful: Iterable[EarlierTraffic], today: Holdout, challenger: Shuffling) -> Check:
    """Hold a challenger that is much worse on earlier traffic, if only some inputs have changed since.

    `today` is the holdout with the champion's fields, and `challenger` shuffles it with the challenger's.
    """
    detail = "It is not much worse than the champion on the holdouts of the latest champions."
    for earlier in doubtful:
        before, changes = earlier.rows, _changed_columns(earlier, today, challenger)
        touched = {name for name, _ in today.schema.fields if today.schema.sources([name]) & changes.keys()}
        # Where the champion is just as bad, promoting the challenger loses nothing.
        loss = _loss(before, earlier.challenger, earlier.own, touched)
        if not (loss and _loss(before, earlier.challenger, earlier.champion, touched)):
            continue
        first, last = before.rows.select(pl.min(TIME), pl.max(TIME).alias("last")).row(0)
        found = f"On the traffic of {first:%F %R} to {last:%F %R} UTC {loss.words} for {earlier.version}"
        if not changes:
            detail = f"{found}, but no input has changed: the world has moved."
        elif _world_has_changed(earlier, today, touched, loss):
            detail = f"{found}, but the unchanged fields now mean something else too: the world has moved."
        else:
            how = "; ".join(f"{name}: {change}" for name, change in changes.items())
            detail = (
                f"{found}. Since then the {listed(list(changes))} changed ({how}), and the other fields mean "
                "what they did. If that is a caller's mistake, mend the caller and keep the champion."
            )
            return Check.holding("earlier_traffic", detail, changes)
    return Check.of("earlier_traffic", "pass", detail)


def _loss(rows: Holdout, ours: Scorer, theirs: Scorer, touched: Collection[str]) -> _Loss | None:
    """In what way `ours` is surely much worse than `theirs`, if in any."""

    def is_much(loss: Influence) -> bool:
        return loss.value > _MUCH_WORSE and loss.estimate(rows.users).interval(ONE_SIDED_995)[0] > 0

    metric, models = rows.task.metric, (ours, theirs)
    mine, other = qualities = [rows.quality(model.scores) for model in models]
    if is_much(other - mine):
        figures = (getattr(rows.measure(model.scores), metric.lower()) for model in models)
        return _Loss("it has {} {:.3f}, against {:.3f}".format(metric, *figures))
    # A challenger that has learned these rows is flattered by them, but not in what those fields add.
    if touched:
        mine, other = (
            quality - rows.quality(model.scores_without(touched))
            for quality, model in zip(qualities, models, strict=True)
        )
        if is_much(other - mine):
            return _Loss(
                f"the changed fields are worth {mine.value:.3f} of its {metric}, against {other.value:.3f}"
            )
    if rows.task.predicts_clicks:
        mine, other = (entropy_influence(rows.labels, model.scores, rows.weights) for model in models)
        if is_much(mine - other):
            return _Loss(f"it has normalised entropy {mine.value:.3f}, against {other.value:.3f}", True)
    return None


def _changed_columns(earlier: EarlierTraffic, today: Holdout, challenger: Shuffling) -> dict[str, str]:
    """The columns whose values have moved, have become unknown or have lost their meaning, each with how."""
    before, schema, changes = earlier.rows.rows, today.schema, {}
    known = earlier.reference.filter(pl.col(TIME) <= before[TIME].max())
    known = known if known.height >= before.height else before
    usual_groups = groupings(known[TIME], timedelta(hours=1))
    unknown = [earlier.unknown_counts(rows) for rows in (before, today.rows)]
    then = Shuffling(earlier.rows, earlier.own.score, _SHUFFLED_ROWS)
    moving = _moving_by_nature(today)
    for name in (name for name, _ in schema.fields if name not in moving):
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
    moving = schema.rolling_names | {name for name, derived in schema.derived.items() if derived.time}
    return {name for name, _ in schema.fields if schema.sources([name]) & moving}


def _world_has_changed(earlier: EarlierTraffic, today: Holdout, touched: set[str], loss: _Loss) -> bool:
    """Whether the old model is surely worse today even where the changed columns are out of play.

    On both sides those columns get the values of randomly drawn earlier rows.
    """
    before, aside = earlier.rows, _moving_by_nature(today) | touched
    skills, biases = [], []
    for side in (before, today):
        donors = np.random.default_rng(0).choice(
            before.rows.height, side.rows.height, p=before.weights / before.weights.sum()
        )
        scores = earlier.own.score(side.rows.with_columns(before.rows[name].gather(donors) for name in aside))
        constant = np.full(len(scores), mean(side.labels, side.weights))
        skills.append((side.quality(scores) - side.quality(constant)).estimate(side.users))
        if loss.is_of_level:
            biases.append(calibration_influence(side.labels, scores, side.weights).estimate(side.users))
    lost = _difference(*skills)
    if lost.value > _SKILL_LOST * skills[0].value and lost.interval(ONE_SIDED_995)[0] > 0:
        return True
    # A click rate that has moved excuses a challenger that is off in its level alone.
    moved = _difference(*biases) if biases else Estimate(0, 0)
    return abs(moved.value) > max(_RATE_MOVED, ONE_SIDED_995 * moved.error)


def _difference(first: Estimate, second: Estimate) -> Estimate:
    return Estimate(first.value - second.value, math.hypot(first.error, second.error))
