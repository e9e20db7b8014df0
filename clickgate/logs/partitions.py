"""Parquet partitions: written first, and counted once a ledger transaction names them."""

import hashlib
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import RESERVED, TIME, Field, Schema
from clickgate.errors import ClickgateError
from clickgate.logs import stored_settings
from clickgate.logs.cells import column, conform
from clickgate.logs.numbers import with_point
from clickgate.storage import disposal, receipts, tables
from clickgate.storage.files import as_parquet
from clickgate.storage.workspace import Workspace

FORMAT = 1

# Kinds of partition. Every one has a `_time` column.
LOG = "log"
PREDICTIONS = "predictions"
FEEDBACK = "feedback"
IMPRESSIONS = "impressions"
"""Rows without a label, which reach the log once `streams` has joined their clicks."""
REPLACED = "replaced"
"""Rows that a later batch corrected. They are no part of the log, and return if that batch is removed."""
WITH_IDS = (LOG, IMPRESSIONS, FEEDBACK)
CLICKED = "clicked"
"""The column of feedback that tells a click from an impression that was only shown."""


def side_table(entity: str) -> str:
    """The kind under which an entity's side table is stored."""
    return f"entity-{entity}"


class LostFileError(ClickgateError):
    """A file that the ledger names is missing or damaged."""


@dataclass(frozen=True)
class Partition:
    kind: str
    path: str
    rows: int
    first_time: datetime
    last_time: datetime
    created: datetime
    batch: str | None = None
    format: int = FORMAT
    number: int = 0
    """Its place in the order of commits; 0 until it is committed."""
    size: int | None = None
    checksum: str | None = None
    """SHA-256 of its `file`. Partitions from before it was recorded have neither it nor a size."""
    merged_into: str | None = None
    """The file that it shares with others. Then `path` is only its name, which never changes."""
    first_row: int | None = None
    """Where in that file it starts."""

    @property
    def file(self) -> str:
        return self.merged_into or self.path


def write(
    workspace: Workspace,
    kind: str,
    frame: pl.DataFrame,
    *,
    name: str | None = None,
    batch: str | None = None,
    expected: bool = True,
) -> Partition:
    """Write a non-empty frame. If it is `expected`, `clean` deletes it should it never be committed."""
    first, last = frame.select(first=pl.col(TIME).min(), last=pl.col(TIME).max()).row(0)
    path = f"partitions/{kind}/{first:%Y-%m-%d}/{name or uuid.uuid4().hex}.parquet"
    if expected:
        disposal.expect(workspace, [path], disposal.UNFINISHED)
    return write_file(
        workspace, Partition(kind, path, frame.height, first, last, workspace.now(), batch), frame
    )


def write_file(workspace: Workspace, partition: Partition, frame: pl.DataFrame) -> Partition:
    # With these notes a ledger that has lost the partition's row can make it again.
    content = as_parquet(frame, {"created": partition.created.isoformat(), "batch": partition.batch or ""})
    workspace.files.write(partition.path, content)
    checksum = hashlib.sha256(content).hexdigest()
    return replace(partition, size=len(content), checksum=checksum, merged_into=None, first_row=None)


def commit(connection: sa.Connection, written: Iterable[Partition]) -> None:
    for partition in written:
        row = asdict(partition)
        del row["number"]
        connection.execute(tables.partitions.insert().values(row))
        disposal.cancel(connection, [partition.file])
        _owe_receipts(connection, [partition])


def relocate(connection: sa.Connection, moved: Sequence[Partition]) -> None:
    """Record that the same rows now lie in another file. Each partition keeps its path and number."""
    table = tables.partitions
    for partition in moved:
        place = {name: getattr(partition, name) for name in ("size", "checksum", "merged_into", "first_row")}
        connection.execute(table.update().where(table.c.path == partition.path).values(place))
    disposal.cancel(connection, {partition.file for partition in moved})
    _owe_receipts(connection, moved)


def _owe_receipts(connection: sa.Connection, changed: Iterable[Partition]) -> None:
    receipts.owe(connection, tables.batches, *{partition.batch for partition in changed if partition.batch})


def forget(
    connection: sa.Connection, old: Sequence[Partition], why: str, *, not_before: datetime | None = None
) -> None:
    """Stop counting partitions, and list their files as disposable."""
    table = tables.partitions
    if old:
        rows = [{"old": partition.path} for partition in old]
        connection.execute(table.delete().where(table.c.path == sa.bindparam("old")), rows)
    disposal.schedule(connection, (partition.file for partition in old), why, not_before=not_before)
    _owe_receipts(connection, old)


def remove(connection: sa.Connection, wrong: Sequence[Partition]) -> None:
    """Forget partitions whose rows must also leave whatever was computed from them."""
    table = tables.removed_partitions
    for partition in wrong:
        row = {
            name: value for name, value in asdict(partition).items() if name in table.c and name != "number"
        }
        connection.execute(table.insert().values(row))
    forget(connection, wrong, "removed")


def removed(workspace: Workspace, kind: str, after: int = 0) -> list[Partition]:
    """Those that `remove` took out. Here `number` is the place in the order of removals."""
    table = tables.removed_partitions
    query = table.select().where(table.c.kind == kind, table.c.number > after).order_by(table.c.number)
    with workspace.ledger.read() as connection:
        return [Partition(**row) for row in connection.execute(query).mappings()]


def append(workspace: Workspace, kind: str, frame: pl.DataFrame) -> None:
    """Write and commit one partition. It needs no lock, so `clean` must not take it for litter meanwhile."""
    ledger = workspace.ledger
    with ledger.read():  # A caller that retries through an outage must not leave a file each time.
        pass
    partition = write(workspace, kind, frame, expected=False)
    with ledger.transaction(routine=True) as connection:
        commit(connection, [partition])


def stored(
    workspace: Workspace, kind: str, *, since: datetime | None = None, until: datetime | None = None
) -> list[Partition]:
    """The committed partitions that may hold rows in [since, until], in the order of their commits."""
    table = tables.partitions
    late_enough = sa.true() if since is None else table.c.last_time >= since
    early_enough = sa.true() if until is None else table.c.first_time <= until
    return where(workspace, kind, late_enough & early_enough)


def after(workspace: Workspace, kind: str, number: int) -> list[Partition]:
    """Those committed after the partition of that number."""
    return where(workspace, kind, tables.partitions.c.number > number)


def every(workspace: Workspace) -> list[Partition]:
    """Of all kinds."""
    return _select(workspace, tables.partitions.select())


def of_batch(workspace: Workspace, batch: str) -> list[Partition]:
    return _select(workspace, tables.partitions.select().where(tables.partitions.c.batch == batch))


def sharing(workspace: Workspace, file: str) -> list[Partition]:
    """Those that were merged into `file`."""
    return _select(workspace, tables.partitions.select().where(tables.partitions.c.merged_into == file))


def last(workspace: Workspace, kind: str) -> Partition | None:
    """The one that was committed last."""
    table = tables.partitions
    query = table.select().where(table.c.kind == kind).order_by(table.c.number.desc()).limit(1)
    return next(iter(_select(workspace, query)), None)


def newest_time(workspace: Workspace, kind: str) -> datetime | None:
    table = tables.partitions
    with workspace.ledger.read() as connection:
        return connection.scalar(sa.select(sa.func.max(table.c.last_time)).where(table.c.kind == kind))


def where(workspace: Workspace, kind: str, condition: sa.ColumnElement[bool]) -> list[Partition]:
    """Those whose row in the ledger meets `condition`, in the order of their commits."""
    return _select(workspace, tables.partitions.select().where(tables.partitions.c.kind == kind, condition))


def _select(workspace: Workspace, query: sa.Select) -> list[Partition]:
    with workspace.ledger.read() as connection:
        found = [Partition(**row) for row in connection.execute(query).mappings()]
    if any(partition.format > FORMAT for partition in found):
        raise ClickgateError("A newer clickgate wrote these partitions; upgrade to read them.")
    # Not ORDER BY, for which SQLite would walk every partition of the kind instead of using an index on time.
    return sorted(found, key=lambda partition: partition.number)


def is_whole(workspace: Workspace, partition: Partition) -> bool:
    """Reads its whole file."""
    try:
        content = workspace.files.read(partition.file)
        if partition.checksum is not None:
            return hashlib.sha256(content).hexdigest() == partition.checksum
        return pl.read_parquet(content).height == partition.rows
    except (FileNotFoundError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False


def scan(workspace: Workspace, partition: Partition) -> pl.LazyFrame:
    """A partition's rows as they were stored."""
    if path := _local(workspace, partition):
        rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return rows if partition.first_row is None else rows.slice(partition.first_row, partition.rows)
    for today in where(workspace, partition.kind, tables.partitions.c.path == partition.path):
        if today.file != partition.file and today.rows == partition.rows:  # Merged since it was listed.
            return scan(workspace, today)
    ways = f", deliver batch {partition.batch} again, or `clickgate remove` it" if partition.batch else ""
    raise LostFileError(
        f"The stored file {partition.file} is missing or damaged. Restore it{ways}. "
        "`clickgate doctor` checks the others."
    )


def _local(workspace: Workspace, partition: Partition) -> Path | None:
    with suppress(FileNotFoundError):
        path = workspace.files.local(partition.file)
        if partition.size in (None, path.stat().st_size):
            return path
    workspace.files.forget_copy(partition.file)
    return None


def _joined(partitions: Sequence[Partition]) -> list[Partition]:
    """Neighbours in one merged file, as one partition that is read in one go."""
    runs: list[Partition] = []
    for partition in partitions:
        run = runs[-1] if runs else None
        if run and run.file == partition.file and partition.first_row == (run.first_row or 0) + run.rows:
            runs[-1] = replace(run, rows=run.rows + partition.rows)
        else:
            runs.append(partition)
    return runs


def scan_as(
    workspace: Workspace, partitions: Sequence[Partition], schema: Schema, fields: Sequence[Field]
) -> pl.LazyFrame:
    """The reserved columns and `fields` of one or more partitions, whatever they were stored as."""
    stored_settings.require(workspace, partitions[0].kind)
    return pl.concat([conformed(workspace, p, schema, fields) for p in _joined(partitions)], how="diagonal")


def conformed(
    workspace: Workspace, partition: Partition, schema: Schema, fields: Sequence[Field]
) -> pl.LazyFrame:
    """As `scan_as`, without asking whether the rows were read under today's settings."""
    rows = scan(workspace, partition)
    if workspace.config.source.decimal == ",":  # A column without a role was stored as it was written.
        texts = (n for n, kind in fields if kind == "numeric" and rows.collect_schema().get(n) == pl.String)
        rows = rows.with_columns(with_point(column(name)).alias(name) for name in texts)
    reserved = [pl.col(name) for name in RESERVED if name in rows.collect_schema()]
    return rows.select(*reserved, *conform(rows.collect_schema(), fields, schema, stored=True))
