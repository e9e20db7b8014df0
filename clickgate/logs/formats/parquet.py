"""Parquet. A row's "line" is its number, counted from 1."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from clickgate.errors import InputError
from clickgate.logs import cells, limits
from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats.chunks import LINE, TEXT, Chunk, Request, column_names

_MAGIC = b"PAR1"
_CHUNK_CELLS = 2_000_000


def is_parquet(delivery: Delivery) -> bool:
    with delivery.open() as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def read(delivery: Delivery, request: Request) -> Iterator[Chunk]:
    with _seekable(delivery) as path:
        try:
            yield from _chunks(path, request)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"the Parquet file is truncated, damaged or still being written ({cause})"
            ) from None


@contextmanager
def _seekable(delivery: Delivery) -> Iterator[Path]:
    with delivery.open() as stream:
        if delivery.is_local and stream.seekable():
            yield Path(delivery.path)
            return
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            yield Path(copy.name)


def _chunks(path: Path, request: Request) -> Iterator[Chunk]:
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    height, width = table.select(pl.len()).collect().item(), len(table.collect_schema())
    # Parquet's own encodings pack repetition far tighter than gzip does.
    room = 10 * max(limits.EXPANSION * path.stat().st_size, limits.EXPANSION_FLOOR_BYTES)
    step = _CHUNK_CELLS // max(width, 8)
    for first in range(0, max(height, 1), step):
        rows = _flattened(table.slice(first, step).collect())
        rows.columns = column_names(rows.columns, request.names)
        size = _text_bytes(rows) + 8 * rows.height * rows.width
        if size * height > room * rows.height or size > limits.CHUNK_BYTES:
            raise InputError(f"it expands past the limit of {10 * limits.EXPANSION:,} times its size")
        lines = pl.int_range(first + 1, first + 1 + rows.height, eager=True).alias(LINE)
        readable = rows.select(_readable(name, found) for name, found in rows.schema.items())
        yield Chunk(readable.with_columns(lines, pl.lit(None, pl.String).alias(TEXT)))


def _flattened(rows: pl.DataFrame) -> pl.DataFrame:
    while nested := [name for name, found in rows.schema.items() if isinstance(found, pl.Struct)]:
        rows = rows.unnest(nested, separator=".")
    return rows


def _text_bytes(rows: pl.DataFrame) -> int:
    total = 0
    for column in rows.iter_columns():
        values = column.explode() if isinstance(column.dtype, pl.List) else column
        if values.dtype in (pl.String, pl.Binary):
            sizes = values.cast(pl.Binary).bin.size().cast(pl.Int64)
            if (sizes > limits.LINE_CHARACTERS).any():
                raise InputError(
                    f"a cell of {column.name} is past the limit of {limits.LINE_CHARACTERS:,} bytes"
                )
            total += int(sizes.sum())
    return total


def _readable(name: str, found: pl.DataType) -> pl.Expr:
    """The column as one of the types that `cells` has rules for."""
    cell = cells.column(name)
    if isinstance(found, pl.Array):
        cell, found = cell.arr.to_list(), pl.List(found.inner)
    if isinstance(found, pl.Map):
        cell, found = cell.map.entries(), pl.List(pl.Struct({"key": found.key, "value": found.value}))
    if isinstance(found, pl.List):
        return _readable_list(cell, found).alias(name)
    if found == pl.Binary:
        return cell.map_elements(lambda raw: raw.decode(errors="backslashreplace"), pl.String)
    if found == pl.Duration:
        return cell.dt.total_seconds(fractional=True)
    # Float32 goes through text, so that 0.1 is the 0.1 of a text file.
    is_kept = found in (pl.Date, pl.Datetime, pl.Float64) or found.is_integer()
    return cell if is_kept else cell.cast(pl.String)


def _readable_list(cell: pl.Expr, found: pl.List) -> pl.Expr:
    item = pl.element()
    if isinstance(found.inner, pl.Struct) and len(found.inner.fields) == 2:
        name, value = found.inner.fields
        if value.dtype.is_numeric() and not name.dtype.is_nested():
            return cell.list.eval(pl.format("{}:{}", item.struct[0], item.struct[1]))
    if found.inner.is_nested():
        return cell.list.eval(pl.struct(item.alias("item")).struct.json_encode())
    return cell.cast(cells.TYPES["multi"])
