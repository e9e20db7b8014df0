"""Writes the model that `train` has learned, without the marks that the last few rows left on it.

The bias and the "unknown" weights are shared by many rows, and FTRL lets them follow the last few hundred.
Where users come one after another, as in a log of ratings, a frozen copy would score every new user like the
last few. So both are fitted again to many rows.
"""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from clickgate.config.schema import WEIGHT
from clickgate.ingestion.values.cells import column
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives.metrics import Floats
from clickgate.scoring.model import CompiledModel, load
from clickgate.training.data.dataset import Dataset, Part
from clickgate.training.first_level import level_on_training_rows

_MOST_ROWS, _MOST_FIRST_ROWS = 1_500_000, 100_000
"""On a larger log FTRL's steps have become small enough, and the "unknown" weights stay as it left them."""
_UNSEEN = "\0unseen"
_PRIOR_ROWS = 30
"""An "unknown" weight is held where it is as firmly as by so many rows."""
_SWEEPS = 5


def freeze(machine: FactorizationMachine, dataset: Dataset, parts: Sequence[Part], path: Path) -> float:
    """Export `machine`, which has learned these `parts`. Returns what was added to its outputs."""
    machine.export(path)
    model = load(path)
    level = level_on_training_rows(dataset, dataset.objectives.main, model.outputs)
    if "validation" in parts:
        frames, user = dataset.frames("validation"), dataset.schema.columns.user
        level = level.after(dataset.objectives.main, user, frames, model.outputs)
    shift = level.offset
    if sum(map(dataset.rows, parts)) <= _MOST_ROWS:
        machine.move_unknown_weights(_unknown_errors(model, shift, pl.concat(map(dataset.scan, parts))))
    machine.write(path, shift)
    return shift


def _unknown_errors(model: CompiledModel, shift: float, rows: pl.LazyFrame) -> dict[str, float]:
    """What to add to each field's "unknown" weight, judged by the rows in which its values first occur."""
    names = [name for name, kind in model.schema.fields if kind == "categorical"]
    if not names:
        return {}
    is_new = {name: column(name).is_first_distinct() & column(name).is_not_null() for name in names}
    hidden = (pl.when(new).then(pl.lit(_UNSEEN)).otherwise(column(n)).alias(n) for n, new in is_new.items())
    holds_one = pl.any_horizontal(column(name) == _UNSEEN for name in names)
    first = rows.with_columns(hidden).filter(holds_one).tail(_MOST_FIRST_ROWS).collect()
    labels, weights = (
        first[name].cast(pl.Float64).to_numpy() for name in (model.objectives.main.column, WEIGHT)
    )
    outputs: Floats = model.outputs(first) + shift
    masks = {name: first.get_column(name).eq_missing(_UNSEEN).to_numpy() for name in names}
    errors = dict.fromkeys(names, 0.0)
    for _ in range(_SWEEPS):  # a row may be new in several fields
        for name, own in masks.items():
            if weights[own].any():
                found = model.task.level_error(labels[own], outputs[own], weights[own] / weights[own].mean())
                step = (errors[name] + found.value) * own.sum() / (own.sum() + _PRIOR_ROWS) - errors[name]
                errors[name] += step
                outputs += step * own
    return errors
