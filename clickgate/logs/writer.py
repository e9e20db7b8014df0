"""Gathers typed rows into partitions, and gives a time to rows that came without one."""

import hashlib
from datetime import UTC, datetime, timedelta

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import RESERVED, TIME
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE
from clickgate.logs.times import EARLIEST
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

PARTITION_ROWS = 250_000
CLOCK_START = datetime(2000, 1, 1, tzinfo=UTC)
_PARTITION_BYTES = 256 << 20
_TICK = timedelta(seconds=1)


class PartitionWriter:
    """Its caller holds the `ingest` lock, and commits `written` or calls `discard`."""

    def __init__(self, workspace: Workspace, kind: str, batch: str) -> None:
        self._workspace, self._kind, self._batch = workspace, kind, batch
        self._pending: list[pl.DataFrame] = []
        self._next_time = self._first_time()
        self.written: list[partitions.Partition] = []

    def add(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self._pending.append(rows if TIME in rows.columns else self._stamped(rows))
        while sum(map(len, self._pending)) >= PARTITION_ROWS:
            self._write_one()
        if sum(frame.estimated_size() for frame in self._pending) >= _PARTITION_BYTES:
            self._write_one()

    def finish(self) -> list[partitions.Partition]:
        if sum(map(len, self._pending)):
            self._write_one()
        return self.written

    def discard(self) -> None:
        for partition in self.written:
            self._workspace.files.remove(partition.path)
        self._pending, self.written = [], []

    def _write_one(self) -> None:
        pending = pl.concat(self._pending, how="diagonal")
        self._pending = [pending[PARTITION_ROWS:]]
        rows = pending[:PARTITION_ROWS]
        reserved = [name for name in RESERVED if name in rows.columns]
        rows = rows[[*reserved, *(name for name in rows.columns if name not in RESERVED)]]
        if not rows[TIME].is_sorted():
            rows = rows.sort(TIME, maintain_order=True)
        # A rerun repeats the name and so overwrites what a killed run left. A replay stores other rows.
        mark = hashlib.sha256(repr((self._batch, len(self.written), rows.item(0, 0))).encode()).hexdigest()
        self.written.append(
            partitions.write(self._workspace, self._kind, rows, name=mark[:32], batch=self._batch)
        )

    def _stamped(self, rows: pl.DataFrame) -> pl.DataFrame:
        start = pl.lit(self._next_time, TIME_TYPE)
        if self._kind != partitions.LOG:
            return rows.with_columns(start.alias(TIME))
        self._next_time += rows.height * _TICK
        return rows.with_columns((start + pl.duration(seconds=pl.int_range(pl.len()))).alias(TIME))

    def _first_time(self) -> datetime:
        newest = _newest_time(self._workspace, partitions.LOG)
        synthetic = CLOCK_START if newest is None else newest + _TICK
        if self._kind == partitions.LOG:
            return synthetic
        if self._kind == partitions.FEEDBACK:
            return self._workspace.now()
        if _newest_time(self._workspace, self._kind) is None:
            return EARLIEST
        return self._workspace.now() if self._workspace.config.columns.time else synthetic


def _newest_time(workspace: Workspace, kind: str) -> datetime | None:
    table = tables.partitions
    with workspace.ledger.read() as connection:
        return connection.scalar(sa.select(sa.func.max(table.c.last_time)).where(table.c.kind == kind))
