"""Finds what a raw file must lose to an erasure: whole rows, and values in the histories of other rows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.erasure.copying import Changes, Copier
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.erasure.history_cells import HistoryCells
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.rows import Roles, read_cells
from clickgate.ingestion.values.chunks import LINE, TEXT, Chunk
from clickgate.storage.batches import Batch

UNSEARCHABLE = (InputError, pl.exceptions.PolarsError, pa.ArrowException, UnicodeError)
"""The errors of a file that is neither text nor Parquet, is damaged, or cannot be rewritten."""


class RawFile:
    """A delivered file that feeds partitions of `kind`. Its rows are found as ingest finds them."""

    def __init__(self, delivery: Delivery, config: Config, kind: str) -> None:
        self._delivery, self._config, self._kind = delivery, config, kind
        self.copier = Copier(delivery, config)

    def changes_for(self, erased: Erased, *, refused: bool) -> Changes:
        """A row is judged by its cell in the erased column, and a line without cells by its words.

        A file that was `refused` may have that column under another name, so there each word counts.
        """
        histories = HistoryCells(self.copier, self._chunks, erased)
        try:
            blanked = self._rows_with(erased, refused, histories)
        except UNSEARCHABLE:
            if self.copier.is_parquet:
                raise InputError("it is a Parquet file that cannot be read") from None
            return Changes({number for number, line in self.copier.numbered_lines() if erased.is_in(line)})
        return replace(histories.changes(), blanked=blanked)

    def _chunks(self, delivery: Delivery) -> Iterator[Chunk]:
        return read_cells(formats.reader(delivery), self._config, self._kind, lambda _: None)

    def _rows_with(self, erased: Erased, refused: bool, histories: HistoryCells) -> set[int]:
        """The lines to blank. The rows that stay are shown to `histories`."""
        expected = Roles.of_kind(self._config, self._kind).names
        found, sums = list[tuple[int, str | None]](), list[tuple[int, str | None]]()
        for chunk in self._chunks(self._delivery):
            holds = erased.holds(chunk.rows)
            if refused and erased.lacks_a_column(chunk.rows.columns, expected):
                holds = pl.Series(map(erased.is_in, _texts(chunk.rows)), dtype=pl.Boolean)
            histories.search(chunk.rows.filter(~holds))
            found += chunk.rows.filter(holds).select(LINE, TEXT).rows()
            found += [row for row in chunk.broken.select(LINE, TEXT).rows() if erased.is_in(row[1] or "")]
            sums += chunk.totals.select(LINE, TEXT).rows()
        # A report's totals go too. Once they no longer add up, they would be taken for rows.
        found += sums if found else []
        return {first + more for first, text in found for more in range(1 + (text or "").count("\n"))}


@contextmanager
def without_erased(
    delivery: Delivery, batch: Batch, config: Config, erased: Erased
) -> Iterator[Delivery | None]:
    """Yield the batch's file, or a copy without its erased values. Yield None if it cannot be searched."""
    clean = None
    with tempfile.TemporaryDirectory(prefix="clickgate-redacting-") as folder:
        with suppress(*UNSEARCHABLE):
            file = RawFile(delivery, config, batch.kind) if erased else None
            if file and (changes := file.changes_for(erased, refused=bool(batch.reason))):
                file.copier.write(changes, Path(folder, "copy"))
                delivery = Delivery(LocalFileSystem(), f"{folder}/copy", copy_of=batch.source)
            clean = delivery
        yield clean


def bad_rows_without(bad_rows: pl.DataFrame, erased: Erased) -> pl.DataFrame:
    """Drop the bad rows that name an erased value anywhere, since their cells may be in any column."""
    named = (erased.is_in(f"{text} {reason}") for text, reason in bad_rows.select("text", "reason").rows())
    return bad_rows.filter(~pl.Series(named, dtype=pl.Boolean)) if erased else bad_rows


def _texts(rows: pl.DataFrame) -> list[str]:
    """Each row as text. A row of Parquet has no text of its own, so its values are joined."""
    return [row[TEXT] or " ".join(map(str, row.values())) for row in rows.drop(LINE).iter_rows(named=True)]
