"""A request's rows by column. A column of one value stands for that value in every row."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from clickgate.config.schema import Field, Schema
from clickgate.errors import InputError
from clickgate.logs.cells import TYPES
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
    return column if len(column) == 1 else [column[row] for row in rows]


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
