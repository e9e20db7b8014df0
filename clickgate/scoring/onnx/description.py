"""What goes beside an exported model: how to fill its inputs, and rows to test a server with."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
import pydantic

from clickgate.config.schema import Field, Kind, Schema
from clickgate.config.values import Frozen
from clickgate.features.views import View, views
from clickgate.ingestion.values.cells import TYPES

_UNSEEN: dict[Kind, Any] = {"numeric": -1e12, "categorical": "never seen", "multi": ["never seen"]}
_FORMS: dict[Kind, dict[str, Any]] = {
    "numeric": {"type": "double", "shape": ["rows"], "missing": "NaN"},
    "categorical": {"type": "string", "shape": ["rows"], "missing": ""},
    "multi": {"type": "string", "shape": ["rows", "values"], "missing": ""},
    "vector": {"type": "float", "missing": "NaN"},
}
_ARRAYS: dict[str, tuple[Any, type]] = {
    "string": ("", object),
    "double": (np.nan, np.float64),
    "float": (np.nan, np.float32),
}
"""For each type of input, its missing value and its NumPy type."""


class FeastFeature(Frozen):
    feature: str
    """As `get_online_features` takes it: `view:name`."""
    entity_key: str
    key_columns: tuple[str, ...]
    """The columns whose values, with the character U+001F between them, are the entity's key."""
    ttl_seconds: float | None
    """An older value must be sent as missing: Feast's online reads do not drop it."""


class Input(Frozen):
    name: str
    type: Literal["double", "float", "string"]
    shape: list[str | int]
    missing: str
    """What to send for a missing value, and to pad a row's values with."""
    feast: FeastFeature | None
    """Where Feast supplies it; otherwise it comes from the request, or is among `Description.derived`."""


class TestRow(Frozen):
    inputs: dict[str, float | str | list[str] | list[float] | None]
    score: float
    objectives: dict[str, float] = pydantic.Field({}, exclude_if=lambda scores: not scores)
    """The score of each further objective."""


class Description(Frozen):
    format: Literal[1] = 1
    version: str
    family: str
    verdict: str
    inputs: list[Input]
    derived: dict[str, str]
    """The inputs and keys that the server must compute, and their parts, each with its SQL."""
    output: str
    objectives: list[str] = pydantic.Field([], exclude_if=lambda names: not names)
    """The further outputs, which follow `output` in this order and are named after their objectives."""
    held: dict[str, str | float]
    """Fields that are fixed inside the file: the position, as in the service."""
    test_rows: list[TestRow]


def inputs(schema: Schema, fields: Sequence[Field], vector_lengths: Mapping[str, int]) -> list[Input]:
    supplied = {
        name: _feature(view, stored)
        for view in views(schema)
        for (name, _), stored in zip(view.fields, view.stored_names, strict=True)
    }
    return [
        Input(
            name=name,
            feast=supplied.get(name),
            **{"shape": ["rows", vector_lengths.get(name)]} | _FORMS[kind],
        )
        for name, kind in fields
    ]


def with_hard_cases(
    rows: pl.DataFrame, fields: Sequence[Field], vector_lengths: Mapping[str, int]
) -> pl.DataFrame:
    """The fields of `rows`, then a row in which every value is unseen and one in which each is missing."""
    series = []
    for name, kind in fields:
        cells = [*rows[name].to_list(), _UNSEEN.get(kind), None]
        if kind == "vector":  # the input has one length, so a stray vector can be sent only as missing
            cells = [cell if cell and len(cell) == vector_lengths[name] else None for cell in cells]
        series.append(pl.Series(name, cells, TYPES[kind]))
    return pl.DataFrame(series)


def feeds(described: Sequence[Input], rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Rows as ONNX Runtime takes them."""
    arrays: dict[str, np.ndarray] = {}
    for given in described:
        blank, kind = _ARRAYS[given.type]
        cells = [row[given.name] for row in rows]
        if len(given.shape) == 2:
            width = (
                given.shape[1]
                if isinstance(given.shape[1], int)
                else max(len(cell or [blank]) for cell in cells)
            )
            cells = [[*(cell or ()), *[blank] * width][:width] for cell in cells]
        arrays[given.name] = np.array([blank if cell is None else cell for cell in cells], kind)
    return arrays


def _feature(view: View, name: str) -> FeastFeature:
    ttl = view.ttl.total_seconds() if view.ttl else None
    return FeastFeature(
        feature=f"{view.name}:{name}", entity_key=view.join_key, key_columns=view.keys, ttl_seconds=ttl
    )
