"""Copies a raw file without the rows that hold erased values. Every other row keeps its text and its line."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as arrow_parquet
from fsspec.implementations.local import LocalFileSystem

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.logs import formats, partitions
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery
from clickgate.logs.erasures import Erased
from clickgate.logs.formats import lines, parquet
from clickgate.logs.formats.chunks import LINE, TEXT, Request
from clickgate.logs.rows import Roles

UNSEARCHABLE = (InputError, pl.exceptions.PolarsError, pa.ArrowException, UnicodeError)
"""What is raised for a file that is neither text nor Parquet, or whose archive is damaged."""


@contextmanager
def without_erased(
    delivery: Delivery, batch: Batch, config: Config, erased: Erased
) -> Iterator[Delivery | None]:
    """The batch's file, or a copy if it holds erased values. None if it cannot be searched for them."""
    request, clean = request_for(config, batch.kind), None
    with tempfile.TemporaryDirectory(prefix="clickgate-redacting-") as folder:
        with suppress(*UNSEARCHABLE):
            if erased and (
                unwanted := lines_with_erased(delivery, request, erased, refused=bool(batch.reason))
            ):
                copy_without(delivery, request, unwanted, Path(folder, "copy"), "")
                delivery = Delivery(LocalFileSystem(), f"{folder}/copy", copy_of=batch.source)
            clean = delivery
        yield clean


def request_for(config: Config, kind: str) -> Request:
    """For finding a file's rows and columns as ingest does."""
    schema, settings = config.log_schema, config.source
    names = Roles.of_log(schema).names
    if kind not in (partitions.LOG, partitions.IMPRESSIONS):
        settings = settings.model_copy(update={"header": None, "format": None, "separator": None})
        tables = (name for name in schema.entities if partitions.side_table(name) == kind)
        names = [column for name in tables for column in Roles.of_side_table(schema, name).names]
    return Request(settings, names, sparse=config.columns.sparse, warn=lambda _: None)


def lines_with_erased(delivery: Delivery, request: Request, erased: Erased, *, refused: bool) -> set[int]:
    """A row is judged by its cell in the erased column, and a line without cells by its words.

    A file that was `refused` may have that column under another name, so there each word counts.
    """
    with suppress(*UNSEARCHABLE):
        found: set[int] = set()
        for chunk in formats.read(delivery, request):
            rows = chunk.rows.filter(erased.holds(chunk.rows))
            if refused and erased.lacks_a_column(chunk.rows.columns, request.names):
                rows = chunk.rows.filter(pl.Series(map(erased.is_in, _texts(chunk.rows)), dtype=pl.Boolean))
            broken = [row for row in chunk.broken.select(LINE, TEXT).rows() if erased.is_in(row[1] or "")]
            for line, text in (*rows.select(LINE, TEXT).rows(), *broken):
                found.update(range(line, line + 1 + (text or "").count("\n")))
        return found
    if parquet.is_parquet(delivery):
        raise InputError("it is a Parquet file that cannot be read")
    return {number for number, line in _numbered_lines(delivery, request) if erased.is_in(line)}


def copy_without(delivery: Delivery, request: Request, unwanted: set[int], target: Path, name: str) -> None:
    """The `unwanted` rows become spaces, or nulls in Parquet. The copy is packed as `name` implies."""
    with fsspec.open(target, "wb", compression=fsspec.utils.infer_compression(name)) as copy:
        if parquet.is_parquet(delivery):
            _copy_parquet(delivery, unwanted, copy)
            return
        encoding = lines.encoding_of(delivery, request)
        with io.TextIOWrapper(copy, encoding, "surrogateescape", "") as text:
            for number, line in _numbered_lines(delivery, request):
                text.write(_blank(line, encoding) if number in unwanted else line)


def bad_rows_without(bad_rows: pl.DataFrame, erased: Erased) -> pl.DataFrame:
    """A bad row's cells cannot be trusted to be in their columns, so any of its words counts."""
    named = (erased.is_in(f"{text} {reason}") for text, reason in bad_rows.select("text", "reason").rows())
    return bad_rows.filter(~pl.Series(named, dtype=pl.Boolean)) if erased else bad_rows


def _blank(line: str, encoding: str) -> str:
    """As many bytes of spaces, and the same line break."""
    cells = line.rstrip("\r\n")
    mark, space, whole = (len(text.encode(encoding, "surrogateescape")) for text in ("", " ", cells))
    return " " * ((whole - mark) // (space - mark)) + line[len(cells) :]


def _numbered_lines(delivery: Delivery, request: Request) -> Iterator[tuple[int, str]]:
    with delivery.open() as stream:
        encoding = lines.encoding_of(delivery, request)
        yield from enumerate(io.TextIOWrapper(stream, encoding, "surrogateescape", ""), 1)


def _copy_parquet(delivery: Delivery, unwanted: set[int], copy: io.BufferedIOBase) -> None:
    with delivery.open() as stream:
        file = arrow_parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()))
        schema, first = pa.schema(field.with_nullable(True) for field in file.schema_arrow), 1
        with arrow_parquet.ParquetWriter(copy, schema, compression="zstd") as writer:
            for batch in file.iter_batches():
                places = np.arange(len(batch))
                kept = batch.take(pa.array(places, mask=np.isin(places + first, list(unwanted))))
                # A dictionary would carry the values of the emptied rows along.
                columns = [
                    c.dictionary_decode().cast(c.type) if pa.types.is_dictionary(c.type) else c
                    for c in kept.columns
                ]
                writer.write_batch(pa.record_batch(columns, schema))
                first += len(batch)


def _texts(rows: pl.DataFrame) -> list[str]:
    """Parquet's rows have no text of their own."""
    return [row[TEXT] or " ".join(map(str, row.values())) for row in rows.drop(LINE).iter_rows(named=True)]
