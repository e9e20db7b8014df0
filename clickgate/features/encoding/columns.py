"""Finds a model's fields among a frame's columns, and makes sure that kernels may read them raw."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import Field
from clickgate.errors import InputError
from clickgate.ingestion.values.cells import TYPES

Columns = Mapping[str, Sequence[object]]
"""Conformed cells by field: one for each row, or a single one that holds for all."""


class NotConformedError(InputError):
    """A frame lacks a field, or holds it as another type than `cells.conform` gives."""


class ColumnFinder:
    """Finds each field's place among a frame's columns. It caches the last layout, which mostly recurs."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._last: tuple[object, NDArray[np.int64]] = (None, np.empty(0, np.int64))

    def __call__(self, frame: pl.DataFrame) -> NDArray[np.int64]:
        names, types = frame.columns, frame.dtypes
        layout, places = self._last
        if layout != (names, types):
            found = {name: place for place, name in enumerate(names)}
            for name, kind in self._fields:
                if name not in found or types[found[name]] != TYPES[kind]:
                    raise NotConformedError(f"The rows need a column {name!r} of type {TYPES[kind]}.")
            places = np.array([found[field.name] for field in self._fields], np.int64)
            self._last = (names, types), places
        return places


def _checked_cells(columns: Columns, name: str, rows: int) -> Sequence[object]:
    """Return a field's cells, one for each row or one for all. An absent field is missing in every row."""
    cells = columns.get(name, (None,))
    if len(cells) != rows and len(cells) != 1:
        raise InputError(
            f"{name!r} has {len(cells)} cells for {rows} rows; give one for each row, or one for all."
        )
    return cells


def to_frame(columns: Columns, fields: Sequence[Field], rows: int) -> pl.DataFrame:
    series = (pl.Series(name, _checked_cells(columns, name, rows), TYPES[kind]) for name, kind in fields)
    return pl.DataFrame([own if len(own) == rows else own.new_from_index(0, rows) for own in series])
