"""Gathers typed rows into partitions, and gives a time to rows that came without one."""

import hashlib
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.schema import RESERVED, TIME, Columns
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.ingestion.values.times import EARLIEST
from clickgate.storage import extents, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.frame_size import bytes_in_memory
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

PARTITION_ROWS = 250_000
CLOCK_START = datetime(2000, 1, 1, tzinfo=UTC)
_PARTITION_BYTES = 256 << 20
CLOCK_STEP = timedelta(seconds=1)


class PartitionWriter:
    """Writes one batch's partitions. The caller holds the `ingest` lock, and commits or discards them."""

    def __init__(
        self,
        storage: Storage,
        columns: Columns,
        batch: Batch,
        start: datetime | None = None,
        *,
        attempt: str = "",
    ) -> None:
        """`start` is the time of rows that have none, if it is known already.

        Writers of one batch that may be at work at once each name their `attempt`, and share no file.
        """
        self._attempt = attempt
        self._storage, self._columns, self._kind, self._batch = storage, columns, batch.kind, batch
        self._pending: list[pl.DataFrame] = []
        self._next_time = start or self._first_time()
        self.written: list[partitions.Partition] = []

    def add(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self._pending.append(rows if TIME in rows.columns else self._stamped(rows))
        while sum(map(len, self._pending)) >= PARTITION_ROWS:
            self._write_one()
        if sum(map(bytes_in_memory, self._pending)) >= _PARTITION_BYTES:
            self._write_one()

    def finish(self) -> list[partitions.Partition]:
        if sum(map(len, self._pending)):
            self._write_one()
        return self.written

    def discard(self) -> None:
        for partition in self.written:
            self._storage.files.remove(partition.path)
        self._pending, self.written = [], []

    def _write_one(self) -> None:
        pending = pl.concat(self._pending, how="diagonal")
        self._pending = [pending[PARTITION_ROWS:]]
        rows = arranged(pending[:PARTITION_ROWS])
        # A rerun repeats the name and so overwrites what a killed run left. A replay stores other rows.
        batch = self._batch
        identity = (batch.id, len(batch.removals), batch.readings, len(self.written), rows.item(0, 0))
        mark = hashlib.sha256(f"{identity!r}{self._attempt}".encode()).hexdigest()
        self.written.append(partitions.write(self._storage, self._kind, rows, name=mark[:32], batch=batch.id))

    def _stamped(self, rows: pl.DataFrame) -> pl.DataFrame:
        start = self._next_time
        if self._kind == partitions.LOG:
            self._next_time += rows.height * CLOCK_STEP
        return stamped(rows, self._kind, start)

    def _first_time(self) -> datetime:
        synthetic = next_tick(self._storage.ledger)
        if self._kind == partitions.LOG:
            return synthetic
        if self._kind == partitions.FEEDBACK:
            return self._batch.created
        if extents.newest_time(self._storage.ledger, self._kind) is None:
            return EARLIEST
        return self._batch.created if self._columns.time else synthetic


def next_tick(ledger: Ledger) -> datetime:
    """The time for the next row of a log that has no times."""
    newest = extents.newest_time(ledger, partitions.LOG)
    return CLOCK_START if newest is None else newest + CLOCK_STEP


def stamped(rows: pl.DataFrame, kind: str, start: datetime) -> pl.DataFrame:
    """Give rows times from `start`: a second apart in a log, and all the same in any other file."""
    time = pl.lit(start, TIME_TYPE)
    if kind == partitions.LOG:
        time += pl.duration(seconds=pl.int_range(pl.len()))
    return rows.with_columns(time.alias(TIME))


def arranged(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows as a partition holds them: with the reserved columns first, and in order of time."""
    reserved = [name for name in RESERVED if name in rows.columns]
    rows = rows[[*reserved, *(name for name in rows.columns if name not in RESERVED)]]
    return rows if rows[TIME].is_sorted() else rows.sort(TIME, maintain_order=True)
