"""Estimates a model's level: the constant that makes its mean score the true click rate, or the true mean.

One retrain's rows measure the level too roughly to bid on: with 3,000 rows at a click rate of 20%, the
standard error is almost 4%. So the readings of successive blocks of rows are pooled while they agree.

The true level is taken to creep a little from block to block and, rarely, to jump. For each block at which
it may last have jumped there is one Kalman filter and its probability, and the estimate is their mean. This
is the method of Adams and MacKay (2007), "Bayesian Online Changepoint Detection".
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from clickgate.config.schema import SCORE, TIME, WEIGHT
from clickgate.ingestion.values.cells import column
from clickgate.objectives import Objective
from clickgate.objectives.maturity import as_measured
from clickgate.objectives.metrics import AnyFloats, Floats, group_numbers

# Standard deviations, in logits. For a regression, `Task.level_unit` stands for one logit.
_JUMP, _UNKNOWN = 0.5, 100.0
_CREEP_A_BLOCK, _CREEP_A_DAY = 0.005, 0.007
_DAILY_RHYTHM = 0.03
"""How far the level of one hour lies from that of its whole day."""
_ROUGHEST_BLOCK = 0.06
"""Rows are read in several blocks, so that a jump among them shows, but in none rougher than this."""
_JUMP_CHANCE = 0.01
"""With this, a reading is taken for a jump once it is about 3.7 standard errors off."""
_KEPT_FILTERS, _MOST_BLOCKS = 16, 4

Outputs = Callable[[pl.DataFrame], AnyFloats]
"""A model's outputs for joined rows: for clicks, its logits."""


class _Reading(NamedTuple):
    """What one block of rows says should be added to a model's outputs."""

    offset: float
    error: float
    days: float
    """The time that the block spans."""


@dataclass(frozen=True)
class Level:
    """What the rows so far say should be added to a model's outputs."""

    filters: Floats
    """[3, n]: each filter's probability, mean and variance. There are none before the first rows."""

    @classmethod
    def unknown(cls) -> Self:
        return cls(np.empty((3, 0)))

    @property
    def offset(self) -> float:
        return float(self.filters[0] @ self.filters[1])

    def applied(self) -> "Level":
        """What is left to add once `offset` has been added to the model."""
        return Level(self.filters - np.array([[0], [self.offset], [0]]))

    def after(
        self,
        objective: Objective,
        user: str | None,
        frames: Iterable[pl.DataFrame],
        model: Outputs,
        most_blocks: int = _MOST_BLOCKS,
    ) -> "Level":
        """The level of `model` once it is also known how it does on these later rows, in time order.

        `user` names the column of users, if there is one: a user's rows count as one draw.
        """
        kept = [column(name) for name in (objective.column, WEIGHT, TIME, user) if name]
        measured = (as_measured(objective, frame) for frame in frames)
        rows = pl.concat(
            frame.select(*kept, pl.Series(SCORE, model(frame), pl.Float64)) for frame in measured
        )
        if not objective.is_main and (rows := rows.filter(pl.col(WEIGHT) > 0)).is_empty():
            return self
        level, unit = self, objective.task.level_unit(rows[objective.column].to_numpy())
        precise = (_ROUGHEST_BLOCK * unit / (_read(objective, user, rows).error or unit)) ** 2
        for block in rows.iter_slices(-(-rows.height // int(np.clip(precise, 1, most_blocks)))):
            if block[WEIGHT].sum():
                level = level._after_reading(_read(objective, user, block), unit)
        return level

    def _after_reading(self, reading: _Reading, unit: float) -> "Level":
        chances, means, variances = self.filters
        creep = unit**2 * (_CREEP_A_BLOCK**2 + _CREEP_A_DAY**2 * reading.days)
        variances = np.append(variances + creep, (unit * (_JUMP if len(chances) else _UNKNOWN)) ** 2)
        chances, means = np.append(chances, _JUMP_CHANCE), np.append(means, self.offset)

        # Over a span of d days, sinc(d) of a daily wave is left in the mean.
        noise = reading.error**2 + (unit * _DAILY_RHYTHM * np.sinc(reading.days)) ** 2
        surprises, spreads = reading.offset - means, variances + noise
        log_odds = np.log(np.maximum(chances, 1e-300)) - (surprises**2 / spreads + np.log(spreads)) / 2
        kept, gains = np.argsort(-log_odds)[:_KEPT_FILTERS], variances / spreads
        odds = np.exp(log_odds - log_odds.max())
        filters = [odds / odds[kept].sum(), means + gains * surprises, (1 - gains) * variances]
        return Level(np.stack(filters).take(kept, axis=1))


def _read(objective: Objective, user: str | None, rows: pl.DataFrame) -> _Reading:
    labels, outputs, weights = (
        rows[n].cast(pl.Float64).to_numpy() for n in (objective.column, SCORE, WEIGHT)
    )
    users = group_numbers(rows.get_column(user)) if user else None
    found = objective.task.level_error(labels, outputs, weights / (weights.mean() or 1), users)
    return _Reading(
        found.value, found.error, rows.select(pl.max(TIME) - pl.min(TIME)).item() / timedelta(days=1)
    )
