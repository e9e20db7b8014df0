"""Computes a request's derived fields by the very code that derives them for training."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import datetime

import polars as pl

from clickgate.config.schema import TIME, Field, Schema
from clickgate.config.serving import Serving
from clickgate.errors import InputError
from clickgate.features.stages import derive, inputs_of
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.serving.requests import sizes
from clickgate.serving.requests.columns import Columns, part_of, to_frame
from clickgate.serving.requests.errors import RequestError

_PART_BYTES = sizes.LONGEST_CELL_BYTES + (64 << 10)
"""One query reads at most this much. Its result may be several times as large: see `derived_limits`."""


async def derived_columns(
    columns: Columns,
    schema: Schema,
    fields: Sequence[Field],
    times: list[datetime | None],
    now: datetime,
    settings: Serving,
) -> Columns:
    """Compute the derived `fields`. If all rows share what the expressions read, that is done once."""
    inputs = inputs_of(schema, fields)
    read = {name: columns[name] for name, _ in inputs} | {TIME: times}
    rows = max(map(len, read.values()))
    found: Columns = {name: [] for name, _ in fields}
    size = 0
    for part in _parts(read, inputs, rows):
        if part.start:
            await asyncio.sleep(0)  # Other callers are answered in between.
        computed = _derive(part_of(read, part), schema, inputs, fields, part.stop - part.start, now)
        for name, kind in fields:
            if kind != "numeric":
                size += _size(computed[name])
                sizes.require_room(f"derived.{name} and the other derived fields", size, settings)
            found[name] += computed[name].to_list()
    return found


def _parts(columns: Columns, inputs: Sequence[Field], rows: int) -> Iterable[slice]:
    most_rows = sizes.PART_ROWS
    given = [(kind, columns[name]) for name, kind in inputs]
    # Most requests are one part, and flat or shared cells prove that cheaply.
    if rows <= most_rows and all(kind in ("numeric", "categorical") or len(own) == 1 for kind, own in given):
        size = sum(sizes.size_of(kind, own) * (rows // len(own)) for kind, own in given)
        if size <= _PART_BYTES:
            return [slice(0, rows)]
    each = sizes.row_sizes(columns, inputs, rows)
    if max(each) > _PART_BYTES:
        problem = (
            f"the cells of one row that derived fields read hold at most {sizes.LONGEST_CELL_BYTES:,} bytes"
        )
        raise RequestError("body", problem, 413)
    sizes.require_few_copies("derived fields read", sum(each))
    return sizes.parts([max(size, _PART_BYTES // most_rows) for size in each], _PART_BYTES)


def _derive(
    columns: Columns,
    schema: Schema,
    inputs: Sequence[Field],
    fields: Sequence[Field],
    rows: int,
    now: datetime,
) -> pl.DataFrame:
    frame, times = to_frame(columns, inputs, rows) if inputs else pl.DataFrame(height=rows), columns[TIME]
    frame = frame.with_columns(
        pl.Series(TIME, times, TIME_TYPE) if times[1:] else pl.lit(times[0], TIME_TYPE).alias(TIME)
    )
    try:
        return derive(frame, schema, fields, now)
    except InputError as error:
        raise RequestError(None, str(error)) from None


def _size(values: pl.Series) -> int:
    """Estimate the series' bytes as `sizes.size_of` does. Polars's own estimate counts only the text."""
    count = int(values.list.len().sum()) if isinstance(values.dtype, pl.List) else len(values)
    return int(values.estimated_size()) + sizes.VALUE_BYTES * count
