"""Reads Parquet files. A row's "line" is its number, counted from 1."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as arrow_parquet

from clickgate.errors import InputError
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.values import cells, limits
from clickgate.ingestion.values.chunks import LINE, TEXT, Chunk, Request, column_names, spark_pairs

_CHUNK_CELLS = 2_000_000


def is_parquet(delivery: Delivery) -> bool:
    with delivery.open() as stream:
        return stream.read(4) == b"PAR1"


def read(delivery: Delivery, request: Request) -> Iterator[Chunk]:
    with delivery.open() as stream, ExitStack() as files:
        path = delivery.path
        if not (delivery.is_local and stream.seekable()):
            shutil.copyfileobj(stream, copy := files.enter_context(tempfile.NamedTemporaryFile()))
            copy.flush()
            path = copy.name
        try:
            yield from _chunks(Path(path), request)
        except (pl.exceptions.PolarsError, pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"the Parquet file is truncated, damaged or unfinished ({cause})") from None


def _chunks(path: Path, request: Request) -> Iterator[Chunk]:
    file, first = arrow_parquet.ParquetFile(path, coerce_int96_timestamp_unit="us"), 1
    # Parquet's own encodings pack repetition far tighter than gzip does.
    room = 10 * max(limits.EXPANSION * path.stat().st_size, limits.EXPANSION_FLOOR_BYTES)
    in_utc = [c.path for c in file.schema if c.physical_type == "INT96" and not c.max_repetition_level]
    for rows in _frames(file, path, request):
        while nested := [name for name, found in rows.schema.items() if isinstance(found, pl.Struct)]:
            rows = rows.unnest(nested, separator=".")
        rows = rows.with_columns(cells.column(n).dt.replace_time_zone("UTC") for n in in_utc)
        rows.columns = column_names(rows.columns, request.names)
        size = sum(map(_text_bytes, rows.iter_columns())) + 8 * rows.height * rows.width
        if size * file.metadata.num_rows > room * rows.height or size > limits.CHUNK_BYTES:
            raise InputError(f"it expands past the limit of {10 * limits.EXPANSION:,} times its size")
        lines = pl.int_range(first, first + rows.height, eager=True).alias(LINE)
        readable = rows.select(_readable(name, found) for name, found in rows.schema.items())
        numbered = readable.with_columns(lines, pl.lit(None, pl.String).alias(TEXT))
        # As in a text file, an empty row is passed over unless it needs a score.
        if not request.optional_label and all(column.has_nulls() for column in readable):
            numbered = numbered.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
        yield Chunk(numbered)
        first += rows.height


def _frames(file: arrow_parquet.ParquetFile, path: Path, request: Request) -> Iterator[pl.DataFrame]:
    """Arrow reads a file only if it has a type that Polars cannot read, or would read as bytes.

    It cannot read them all. It copies a repeated text for each row, so a tiny file could exhaust memory
    before any limit is checked, and reading texts as dictionaries instead takes ten times as long.
    """
    leaves = [f"{leaf.path}." for leaf in file.schema if _is_rare(leaf, request)]
    rare = {name for name in file.schema_arrow.names if any(leaf.startswith(f"{name}.") for leaf in leaves)}
    for batch in file.iter_batches(10_000) if rare else ():
        columns = zip(batch.schema.names, batch.columns, strict=True)
        plain = {name: pa.array(_plain(one.to_pylist())) if name in rare else one for name, one in columns}
        yield pl.DataFrame([pl.Series(name, values) for name, values in plain.items()])
    step = _CHUNK_CELLS // max(len(file.schema), 8)
    for first in () if rare else range(0, file.metadata.num_rows or 1, step):
        yield pl.scan_parquet(path, glob=False, hive_partitioning=False).slice(first, step).collect()


def _is_rare(leaf: arrow_parquet.ColumnSchema, request: Request) -> bool:
    is_vector = ".indices." in leaf.path
    rare = ("JSON", "Interval") if request.uuids_as_bytes else ("UUID", "JSON", "Interval")
    return str(leaf.logical_type) in rare or (leaf.precision or 0) > 38 or is_vector


def _plain(value: Any) -> Any:
    """UUIDs and wide decimals become their usual text, intervals seconds, and Spark's vectors pairs."""
    if isinstance(value, dict):
        return spark_pairs({name: _plain(inner) for name, inner in value.items()})
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes) and len(value) == 12:
        months, days, milliseconds = struct.unpack("<III", value)
        return str((30 * months + days) * 86_400 + milliseconds / 1_000)
    return value if isinstance(value, str | int | float | None) else str(value)


def _text_bytes(column: pl.Series) -> int:
    values = column.explode() if isinstance(column.dtype, pl.List) else column
    if values.dtype not in (pl.String, pl.Binary):
        return 0
    sizes = values.cast(pl.Binary).bin.size().cast(pl.Int64)
    if (sizes > limits.LINE_CHARACTERS).any():
        raise InputError(f"a cell of {column.name} is past the limit of {limits.LINE_CHARACTERS:,} bytes")
    return int(sizes.sum())


def _readable(name: str, found: pl.DataType) -> pl.Expr:
    """The column as one of the types that `cells` has rules for."""
    cell, item = cells.column(name), pl.element()
    if isinstance(found, pl.Array):
        cell, found = cell.arr.to_list(), pl.List(found.inner)
    if isinstance(found, pl.Map):
        cell, found = cell.map.entries(), pl.List(pl.Struct({"key": found.key, "value": found.value}))
    if isinstance(found, pl.List):
        parts = [field.dtype for field in found.inner.fields] if isinstance(found.inner, pl.Struct) else []
        if len(parts) == 2 and parts[1].is_numeric() and not parts[0].is_nested():
            return cell.list.eval(pl.format("{}:{}", item.struct[0], item.struct[1]))
        as_json = pl.struct(item.alias("item")).struct.json_encode()
        return cell.list.eval(as_json) if found.inner.is_nested() else cell.cast(cells.TYPES["multi"])
    if found == pl.Binary:
        return cell.map_elements(lambda raw: raw.decode(errors="backslashreplace"), pl.String)
    if found == pl.Duration:
        return cell.dt.total_seconds(fractional=True)
    # Float32 goes through text, so that 0.1 is the 0.1 of a text file.
    is_kept = found in (pl.Date, pl.Datetime, pl.Float64) or found.is_integer()
    return cell if is_kept else cell.cast(pl.String)
