"""What intake needs of a source of rows. The checks, duplicates and quarantine are the same for all."""

from collections.abc import Iterator
from typing import Protocol

import polars as pl

from clickgate.ingestion.values.chunks import Chunk, Request
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction


class UnfinishedError(Exception):
    """The rows are not all there yet. Nothing is stored, and the source does not move on."""

    def __init__(self, sign: str) -> None:
        super().__init__(
            f"is still being written: {sign}. Nothing of it was stored; ingest it once it is whole."
        )


class RowSource(Protocol):
    """The rows that are to become one batch, such as those of one file."""

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The rows as cells, or `InputError` if they cannot be read. Each call gives the same rows.

        A row's `LINE` is its place in the source. Quarantine shows it beside a bad row's reason and text.
        """

    def require_finished(self, broken_last_line: int | None) -> None:
        """Raise `UnfinishedError` unless what was read is complete. It is called after the last chunk.

        `broken_last_line` is the place of the last row, if that row could not be split into cells.
        """

    def placed(self, bad_rows: pl.DataFrame) -> pl.DataFrame:
        """The bad rows, whose reasons also say where they came from if their line does not."""

    def keep_original(self, batch: Batch) -> None:
        """Put a copy of the rows, without erased values, into quarantine as a file that can be replayed."""

    def commit(self, connection: Transaction) -> None:
        """Record how far the source has been read, in the transaction that records the batch."""
