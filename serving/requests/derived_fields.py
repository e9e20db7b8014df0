"""Computes a request's derived fields by the very query that derives them for training."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import datetime

import polars as pl

from clickgate.config.schema import TIME, Field, Schema
from clickgate.config.serving import Serving
from clickgate.config.values import MICROSECOND
from clickgate.errors import InputError
from clickgate.features import stages
from clickgate.ingestion.values.cells import TIME_TYPE, TYPES
from clickgate.ingestion.values.times import EARLIEST
from clickgate.serving.requests import sizes
from clickgate.serving.requests.columns import Columns, part_of, to_series
from clickgate.serving.requests.errors import RequestError

_PART_BYTES = sizes.LONGEST_CELL_BYTES + (64 << 10)
"""One query reads at most this much. Its result may be several times as large: see `derived_limits`."""


class DerivedFields:
    """The derived fields of one stage. Only the event loop's thread may use it.

    Planning their SQL takes many times as long as running it on a request's rows. So it is planned once, over
    a source that hands on the rows of whichever request is being answered.
    """

    def __init__(self, schema: Schema, fields: Sequence[Field]) -> None:
        self._schema, self._fields, self._inputs = schema, fields, stages.inputs_of(schema, fields)
        self._times = list(stages.time_names_of(schema, fields)) or [TIME]
        types = {name: TYPES[kind] for name, kind in self._inputs} | dict.fromkeys(self._times, TIME_TYPE)
        self._rows = rows = [pl.DataFrame(schema=types)]
        source = rows[0].lazy().map_batches(lambda _: rows[-1], validate_output_schema=False)
        self._query = stages.derivation(source, schema, fields)
        self._query.collect_schema()  # Polars keeps the plan that this makes.

    async def compute(
        self, columns: Columns, times: list[datetime | None], now: datetime, settings: Serving
    ) -> Columns:
        """If all rows share what the expressions read, they are computed once."""
        read = {name: columns[name] for name, _ in self._inputs}
        read[TIME] = [((time or now) - EARLIEST) // MICROSECOND for time in times]
        rows = max(map(len, read.values()))
        found: Columns = {name: [] for name, _ in self._fields}
        size = 0
        for part in _parts(read, self._inputs, rows):
            if part.start:
                await asyncio.sleep(0)  # Other callers are answered in between.
            computed = self._run(part_of(read, part), part.stop - part.start, now)
            for (name, kind), values in zip(self._fields, computed.get_columns(), strict=True):
                if kind != "numeric":
                    size += _size(values)
                    sizes.require_room(f"derived.{name} and the other derived fields", size, settings)
                found[name] += values.to_list()
        return found

    def _run(self, columns: Columns, rows: int, now: datetime) -> pl.DataFrame:
        time = pl.Series(self._times[0], columns[TIME], pl.Int64).cast(TIME_TYPE)
        time = time if len(time) == rows else time.new_from_index(0, rows)
        inputs = [to_series(field, columns[field.name], rows) for field in self._inputs]
        self._rows.append(pl.DataFrame([*inputs, time, *map(time.alias, self._times[1:])]))
        try:
            return stages.run(self._query)
        except pl.exceptions.PolarsError:
            try:  # This finds the field that is at fault.
                return stages.derive(
                    pl.DataFrame([*inputs, time.alias(TIME)]), self._schema, self._fields, now
                )
            except InputError as error:
                raise RequestError(None, str(error)) from None
        finally:
            self._rows.pop()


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


def _size(values: pl.Series) -> int:
    """Estimate the series' bytes as `sizes.size_of` does. Polars's own estimate counts only the text."""
    count = int(values.list.len().sum()) if isinstance(values.dtype, pl.List) else len(values)
    return int(values.estimated_size()) + sizes.VALUE_BYTES * count
