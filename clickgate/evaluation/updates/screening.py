"""Cuts new rows into thin slices, and tells the slices whose labels cannot be right.

A model that has learned none of a slice still ranks it about as well as it ranked the last ones, and still
predicts its click rate. Shuffled labels break the first, and missing clicks the second. So does a real
change in the world, and only time tells the two apart.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from clickgate.config.gate import Gate
from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.metrics import Floats, mean

PATIENCE, _SLICES_OF_PATIENCE = timedelta(minutes=30), 3
"""A change that has lasted this long, and so many slices, is taken for real."""
_SHORTEST_SLICE, _ROWS_OF_A_SHORTER_ONE = timedelta(minutes=1), 100_000
_CLICKS_A_SLICE = 4
"""A slice has rows enough to expect so many times `gate.min_clicks`."""
_STANDARD_ERRORS = 3.0
_LOST_LIFT, _LEVEL_ERROR = 0.25, 0.25
"""Smaller changes than these are usual: a share of the gain over a constant score, and logits."""
_PACE = 0.2


class Usual(Frozen):
    """How the last sound slices were."""

    evidence_rate: float
    """The share of their rows that are of the rarer class."""
    lift: float | None = None
    """The model's gain over a constant score."""
    level: float = 0.0
    """What had to be added to its outputs, in units of about a logit."""


def slices(rows: pl.DataFrame, after: datetime, usual: Usual, settings: Gate) -> Iterator[pl.DataFrame]:
    """The whole slices that `rows` begin with. Their size does not depend on their own labels."""
    fewest = math.ceil(_CLICKS_A_SLICE * settings.min_clicks / usual.evidence_rate)
    while rows.height:
        long_enough = rows[TIME].search_sorted(after + _SHORTEST_SLICE) + 1
        if (count := max(fewest, min(long_enough, _ROWS_OF_A_SHORTER_ONE))) > rows.height:
            return
        count = rows[TIME].search_sorted(after := rows[TIME][count - 1], side="right")
        yield rows[:count]
        rows = rows[count:]


@dataclass(frozen=True)
class Screen:
    """What is usual, and what the last slice was found to be."""

    usual: Usual
    fault: str | None = None
    """Why the last slice's labels are not believed."""
    is_new_normal: bool = False
    """The last slice is believed only because what is odd about it has lasted."""
    odd_since: datetime | None = None
    odd_slices: int = 0

    def after(self, rows: LabelledRows, outputs: Floats, settings: Gate) -> "Screen":
        """Screen the next slice, for which a model that has not learned it gave these `outputs`."""
        first, last = rows.rows[TIME][0], rows.rows[TIME][-1]
        odd = replace(
            self, is_new_normal=False, odd_since=self.odd_since or first, odd_slices=self.odd_slices + 1
        )
        if rows.scarcest < settings.min_clicks / _CLICKS_A_SLICE:
            return replace(odd, fault="next to all of their labels are the same")
        task, usual, weights = rows.task, self.usual, rows.weights / rows.weights.mean()
        constant = np.full(len(outputs), mean(rows.labels, weights))
        lift = (rows.quality(task.scores(outputs)) - rows.quality(constant)).estimate(rows.users)
        error, unit = (
            task.level_error(rows.labels, outputs, weights, rows.users),
            task.level_unit(rows.labels),
        )
        found = Usual(evidence_rate=rows.scarcest / len(outputs), lift=lift.value, level=error.value / unit)
        # The model learns to correct its level, so all between none and the usual error is to be expected.
        beyond = max(min(usual.level, 0) - found.level, found.level - max(usual.level, 0))
        if beyond > max(_STANDARD_ERRORS * error.error / unit, _LEVEL_ERROR):
            fault = f"their labels are far {'higher' if found.level > 0 else 'lower'} than the model expects"
        elif usual.lift and usual.lift - lift.value > max(
            _STANDARD_ERRORS * lift.error, _LOST_LIFT * usual.lift
        ):
            fault = "their labels have far less to do with the scores than usual"
        else:
            return Screen(_moved(usual, found))
        if odd.odd_slices >= _SLICES_OF_PATIENCE and last - (odd.odd_since or first) >= PATIENCE:
            return Screen(found, is_new_normal=True)
        return replace(odd, fault=fault)


def _moved(usual: Usual, found: Usual) -> Usual:
    return Usual(
        **{
            name: new if (old := getattr(usual, name)) is None else old + _PACE * (new - old)
            for name, new in found
        }
    )
