"""A request's rows by column. A column of one value stands for that value in every row."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl
import pyarrow as pa

from clickgate.config.schema import TIME, Field, Schema
from clickgate.errors import InputError
from clickgate.features.stages import derive, inputs_of
from clickgate.features.views import KEY_SEPARATOR, View
from clickgate.logs.cells import TIME_TYPE, TYPES
from clickgate.logs.json_cells import CellError, Column, read

Columns = dict[str, Column]

_NESTED = {
    "multi": pa.large_list(pa.large_string()),
    "vector": pa.large_list(pa.float32()),
    "sparse": pa.large_list(pa.struct({"name": pa.large_string(), "value": pa.float32()})),
}


def spread(column: Column, rows: int) -> Column:
    return column if len(column) == rows else column * rows


def pick(column: Column, rows: Sequence[int]) -> Column:
    return column if len(column) == 1 else [*map(column.__getitem__, rows)]


def key_column(columns: Columns, view: View) -> Column:
    """`stages.key_of`, for a request."""
    parts = [columns[name] for name in view.keys]
    if len(parts) == 1:
        return parts[0]
    rows = max(map(len, parts))
    keys = zip(*(spread(part, rows) for part in parts), strict=True)
    return [None if None in key else KEY_SEPARATOR.join(key) for key in keys]


def derived_columns(
    columns: Columns, schema: Schema, fields: Sequence[Field], times: list[datetime | None], now: datetime
) -> Columns:
    """By the very code that derives them for training. What all rows share is computed once."""
    inputs = inputs_of(schema, fields)
    rows = max(map(len, (times, *(columns[name] for name, _ in inputs))))
    frame = to_frame(columns, inputs, rows) if inputs else pl.DataFrame(height=rows)
    frame = frame.with_columns(
        pl.Series(TIME, times, TIME_TYPE) if times[1:] else pl.lit(times[0], TIME_TYPE).alias(TIME)
    )
    return derive(frame, schema, fields, now).to_dict(as_series=False)


def held_position(schema: Schema, position: int | str) -> Columns:
    """The position column at the value of `serving.position`, if the schema has one."""
    name = schema.columns.position
    try:
        return {name: read(dict(schema.fields)[name], [position])} if name else {}
    except CellError as error:
        raise InputError(f"serving.position: {error}, yet columns.position is numeric.") from None


def to_frame(columns: Columns, fields: Sequence[Field], rows: int) -> pl.DataFrame:
    return pl.DataFrame([_series(field, spread(columns[field.name], rows)) for field in fields])


def _series(field: Field, values: Column) -> pl.Series:
    if field.kind in _NESTED:
        # Polars would build a Series for each inner list.
        return pl.Series(field.name, pa.array(values, _NESTED[field.kind]))
    return pl.Series(field.name, values, TYPES[field.kind])
