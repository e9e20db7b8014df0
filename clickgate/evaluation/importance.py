"""How much a model's quality rests on each field: what it loses when the field's values are shuffled.

This is permutation importance (Breiman, 2001, "Random Forests").
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from clickgate.config.schema import WEIGHT
from clickgate.evaluation.evidence import Holdout
from clickgate.objectives.comparing import Difference
from clickgate.objectives.intervals import Influence
from clickgate.objectives.metrics import Floats


class Shuffling:
    """Measures importance on at most `most_rows` of some labelled rows, which must have both classes."""

    def __init__(self, rows: Holdout, score: Callable[[pl.DataFrame], Floats], most_rows: int) -> None:
        every, self._score = rows.rows, score
        if every.height > most_rows:
            # Rare clicks are all kept, and the other rows weigh more for those that are left out.
            is_click = (rows.labels > 0.5) & rows.task.predicts_clicks
            groups = np.where(is_click, is_click.sum(), (~is_click).sum())
            chance = np.minimum(most_rows / (1 + is_click.any()) / groups, 1)
            kept = np.random.default_rng(0).random(every.height) < chance
            every = every.with_columns(pl.Series(WEIGHT, rows.weights / chance)).filter(kept)
        self.rows = replace(rows, rows=every)

    def importance(self) -> dict[str, Difference]:
        """The loss from shuffling each field, the greatest first."""
        found = {name: self.loss([name]) for name, _ in self.rows.schema.fields}
        return dict(sorted(found.items(), key=lambda pair: -pair[1].value))

    def loss(self, names: Sequence[str]) -> Difference:
        """The loss when these fields are shuffled together, in the unit of the gate's margin."""
        rows = self.rows.rows
        shuffled = rows.with_columns(rows[name].gather(self._donors) for name in names)
        return Difference.of(
            (self._intact - self.rows.quality(self._score(shuffled))).estimate(self.rows.users)
        )

    @cached_property
    def _intact(self) -> Influence:
        return self.rows.quality(self._score(self.rows.rows))

    @cached_property
    def _donors(self) -> pl.Series:
        weights = self.rows.weights
        return pl.Series(
            np.random.default_rng(1).choice(len(weights), len(weights), p=weights / weights.sum())
        )
