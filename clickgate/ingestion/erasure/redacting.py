"""Copies a raw file without the rows that hold erased values. Every other row keeps its text and its line."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as arrow_parquet
from fsspec.implementations.local import LocalFileSystem

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats import lines, parquet
from clickgate.ingestion.rows import Roles, read_cells
from clickgate.ingestion.values.chunks import LINE, TEXT, Request
from clickgate.storage.batches import Batch

UNSEARCHABLE = (InputError, pl.exceptions.PolarsError, pa.ArrowException, UnicodeError)
"""The errors of a file that is neither text nor Parquet, or whose archive is damaged."""


class RawFile:
    """A delivered file that feeds partitions of `kind`. Its rows are found as ingest finds them."""

    def __init__(self, delivery: Delivery, config: Config, kind: str) -> None:
        self._delivery, self._config, self._kind = delivery, config, kind

    def lines_with(self, erased: Erased, *, refused: bool) -> set[int]:
        """A row is judged by its cell in the erased column, and a line without cells by its words.

        A file that was `refused` may have that column under another name, so there each word counts.
        """
        with suppress(*UNSEARCHABLE):
            return self._rows_with(erased, refused)
        if parquet.is_parquet(self._delivery):
            raise InputError("it is a Parquet file that cannot be read")
        return {number for number, line in self._numbered_lines() if erased.is_in(line)}

    def copy_without(self, unwanted: set[int], target: Path, name: str = "") -> None:
        """The `unwanted` rows become spaces, or nulls in Parquet. The copy is packed as `name` implies."""
        with fsspec.open(target, "wb", compression=fsspec.utils.infer_compression(name)) as copy:
            if parquet.is_parquet(self._delivery):
                _copy_parquet(self._delivery, unwanted, copy)
                return
            with io.TextIOWrapper(copy, self._encoding, "surrogateescape", "") as text:
                for number, line in self._numbered_lines():
                    text.write(_blank(line, self._encoding) if number in unwanted else line)

    def _rows_with(self, erased: Erased, refused: bool) -> set[int]:
        expected = Roles.of_kind(self._config, self._kind).names
        found, sums = list[tuple[int, str | None]](), list[tuple[int, str | None]]()
        for chunk in read_cells(formats.reader(self._delivery), self._config, self._kind, lambda _: None):
            holds = erased.holds(chunk.rows)
            if refused and erased.lacks_a_column(chunk.rows.columns, expected):
                holds = pl.Series(map(erased.is_in, _texts(chunk.rows)), dtype=pl.Boolean)
            found += chunk.rows.filter(holds).select(LINE, TEXT).rows()
            found += [row for row in chunk.broken.select(LINE, TEXT).rows() if erased.is_in(row[1] or "")]
            sums += chunk.totals.select(LINE, TEXT).rows()
        # A report's totals go too. Once they no longer add up, they would be taken for rows.
        found += sums if found else []
        return {first + more for first, text in found for more in range(1 + (text or "").count("\n"))}

    @cached_property
    def _encoding(self) -> str:
        """Detected as for a file to score: an old encoding is accepted, since bytes are only copied."""
        return lines.encoding_of(self._delivery, Request(self._config.source, optional_label=LINE))

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        with self._delivery.open() as stream:
            yield from enumerate(io.TextIOWrapper(stream, self._encoding, "surrogateescape", ""), 1)


@contextmanager
def without_erased(
    delivery: Delivery, batch: Batch, config: Config, erased: Erased
) -> Iterator[Delivery | None]:
    """Yield the batch's file, or a copy without its erased values. Yield None if it cannot be searched."""
    file, clean = RawFile(delivery, config, batch.kind), None
    with tempfile.TemporaryDirectory(prefix="clickgate-redacting-") as folder:
        with suppress(*UNSEARCHABLE):
            if erased and (unwanted := file.lines_with(erased, refused=bool(batch.reason))):
                file.copy_without(unwanted, Path(folder, "copy"))
                delivery = Delivery(LocalFileSystem(), f"{folder}/copy", copy_of=batch.source)
            clean = delivery
        yield clean


def bad_rows_without(bad_rows: pl.DataFrame, erased: Erased) -> pl.DataFrame:
    """Drop the bad rows that name an erased value anywhere, since their cells may be in any column."""
    named = (erased.is_in(f"{text} {reason}") for text, reason in bad_rows.select("text", "reason").rows())
    return bad_rows.filter(~pl.Series(named, dtype=pl.Boolean)) if erased else bad_rows


def _blank(line: str, encoding: str) -> str:
    """A line of as many bytes, all of them spaces, with the same line break."""
    cells = line.rstrip("\r\n")
    mark, space, whole = (len(text.encode(encoding, "surrogateescape")) for text in ("", " ", cells))
    return " " * ((whole - mark) // (space - mark)) + line[len(cells) :]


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
    """Each row as text. A row of Parquet has no text of its own, so its values are joined."""
    return [row[TEXT] or " ".join(map(str, row.values())) for row in rows.drop(LINE).iter_rows(named=True)]
