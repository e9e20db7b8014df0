"""Splits a row's output into a part for each field, and measures how far two fields act together.

Both only score rows in which some fields come from another row, so they work for every model family.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from clickgate.objectives.metrics import Floats
from clickgate.scoring.model import CompiledModel

_TYPICAL_ROWS = 32
_PAIR_ROWS, _ROWS_AT_ONCE = 2_000, 2_000


def contributions(model: CompiledModel, rows: pl.DataFrame, typical: pl.DataFrame) -> tuple[float, Floats]:
    """The mean output on `typical` rows, and [row, field] parts that lead from it to each row's output.

    They are sampled Shapley values (Štrumbelj and Kononenko, 2014, "Explaining prediction models and
    individual predictions with feature contributions"). A typical row becomes the given one a field at a
    time, in a random order and in its reverse, and each field is credited with the step that it makes.
    """
    names = [field.name for field in model.schema.fields]
    starts = typical[names].sample(min(typical.height, _TYPICAL_ROWS), seed=0)
    random = np.random.default_rng(0)
    orders = np.array([random.permutation(len(names)) for _ in range(starts.height)])
    turns, base = np.concatenate([orders, len(names) - 1 - orders]), model.outputs(starts)
    parts = [np.empty((0, len(names)))]
    for some in rows[names].iter_slices(_ROWS_AT_ONCE):
        both, own = pl.concat([starts, some]), starts.height + np.arange(some.height)
        borrowed, before = np.tile(np.arange(starts.height), 2)[:, None], np.tile(base, 2)[:, None]
        found = np.zeros((some.height, len(names)))
        for turn in range(len(names)):
            places = (np.where(turns[:, [f]] <= turn, own, borrowed).ravel() for f in range(len(names)))
            mixed = pl.DataFrame([column.gather(at) for column, at in zip(both, places, strict=True)])
            after = model.outputs(mixed).reshape(len(turns), -1)
            found += (after - before).T @ (turns == turn) / len(turns)
            before = after
        parts.append(found)
    return float(base.mean()), np.concatenate(parts)


def pair_strengths(
    model: CompiledModel, rows: pl.DataFrame, names: Sequence[str]
) -> dict[tuple[str, str], float]:
    """The part of the output that needs both fields, as a root mean square; the strongest first."""
    rows = rows.sample(min(rows.height, _PAIR_ROWS), seed=0)
    shuffled = {name: rows[name].shuffle(seed) for seed, name in enumerate(names)}
    intact = model.outputs(rows)
    alone = {name: model.outputs(rows.with_columns(shuffled[name])) for name in names}
    found = {}
    for one, other in itertools.combinations(names, 2):
        both = model.outputs(rows.with_columns(shuffled[one], shuffled[other]))
        # The four outputs each hold an independent draw of that part, and all else cancels.
        found[one, other] = float(np.sqrt(np.mean((intact - alone[one] - alone[other] + both) ** 2)) / 2)
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))
