"""Holds a request's rows by column. A column with a single value stands for that value in every row."""

from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa

from clickgate.config.schema import Field, Schema
from clickgate.config.serving import Serving
from clickgate.errors import InputError
from clickgate.features.views import KEY_SEPARATOR, View
from clickgate.ingestion.values.cells import TYPES
from clickgate.ingestion.values.json_cells import CellError, Column, read
from clickgate.serving.requests.sizes import distinct, require_room, size_of

Columns = dict[str, Column]

_NESTED = {
    "multi": pa.large_list(pa.large_string()),
    "vector": pa.large_list(pa.float32()),
    "sparse": pa.large_list(pa.struct({"name": pa.large_string(), "value": pa.float32()})),
}


def spread(column: Column, rows: int) -> Column:
    """Return the column with a cell for each row, repeating a single shared value."""
    return column if len(column) == rows else column * rows


def pick(column: Column, rows: Sequence[int]) -> Column:
    return column if len(column) == 1 else [*map(column.__getitem__, rows)]


def part_of(columns: Columns, part: slice) -> Columns:
    return {name: cells if len(cells) == 1 else cells[part] for name, cells in columns.items()}


def keys_size(columns: Columns, names: Iterable[str], rows: int) -> int:
    """Return the bytes that these columns of keys take once each of the `rows` has its own copy."""
    return sum(size_of("categorical", columns[name]) * (rows // len(columns[name])) for name in names)


def key_column(columns: Columns, view: View, settings: Serving) -> Column:
    """Return each row's key in the view, as `stages.key_of` does for a frame."""
    parts = [columns[name] for name in view.keys]
    if len(parts) == 1:
        return parts[0]
    rows = max(map(len, parts))
    require_room(f"the keys of {view.entity}", keys_size(columns, view.keys, rows), settings)
    keys = zip(*(spread(part, rows) for part in parts), strict=True)
    return [None if None in key else KEY_SEPARATOR.join(key) for key in keys]


def held_position(schema: Schema, position: int | str) -> Columns:
    """Return the position column fixed at `serving.position`, or nothing if the schema has none."""
    name = schema.columns.position
    try:
        return {name: read(dict(schema.fields)[name], [position])} if name else {}
    except CellError as error:
        raise InputError(f"serving.position: {error}, yet columns.position is numeric.") from None


def to_frame(columns: Columns, fields: Sequence[Field], rows: int) -> pl.DataFrame:
    return pl.DataFrame([to_series(field, columns[field.name], rows) for field in fields])


def to_series(field: Field, cells: Column, rows: int) -> pl.Series:
    """Make a series of a column. A cell that rows share is converted once, and its text is not copied."""
    if field.kind in _NESTED:
        each = distinct(cells)
        # Polars would build a Series for each inner list.
        series = pl.Series(field.name, pa.array(list(each.values()), _NESTED[field.kind]))
        if 1 < len(each) < rows:
            places = {key: place for place, key in enumerate(each)}
            return series.gather([places[id(cell)] for cell in cells])
    else:
        series = pl.Series(field.name, cells, TYPES[field.kind])
    return series if len(series) == rows else series.new_from_index(0, rows)
