"""Parquet partitions: written first, and counted once a ledger transaction names them."""

import hashlib
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import TIME
from clickgate.errors import ClickgateError
from clickgate.storage import disposal, receipts, tables
from clickgate.storage.files import Files, as_parquet
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

FORMAT = 1

# Kinds of partition. Every one has a `_time` column.
LOG = "log"
PREDICTIONS = "predictions"
FEEDBACK = "feedback"
IMPRESSIONS = "impressions"
"""Rows without a label, which reach the log once `clickgate.labels` has joined their clicks."""
REPLACED = "replaced"
"""Rows that a later batch corrected. They are no part of the log, and return if that batch is removed."""
LIVE_CLICKS = "live-clicks"
"""The clicks that entered `recent` on arrival: see `features.live_clicks`."""
EVENTS = "events-"
"""Each further objective's events have a kind of their own, which begins with this."""
SIDE_TABLES = "entity-"

CLICKED = "clicked"
"""The column of feedback that tells a click from an impression that was only shown."""
LOGGED = "_logged"
"""The column that says when the service logged a row."""


VALUE = "value"
"""The column of an objective's events that holds their label: 1, or the number of a regression."""


def side_table(entity: str) -> str:
    """The kind under which an entity's side table is stored."""
    return SIDE_TABLES + entity


def events(objective: str) -> str:
    """The kind under which a further objective's events are stored. It names a folder too."""
    is_plain = re.fullmatch(r"[a-z0-9_]{1,60}", objective)
    return EVENTS + (objective if is_plain else hashlib.sha256(objective.encode()).hexdigest()[:16])


def has_ids(kind: str) -> bool:
    """Whether files of this kind hold impressions or what followed them, and so are no side table."""
    return not kind.startswith(SIDE_TABLES)


def follows_impressions(kind: str) -> bool:
    """Whether rows of this kind are clicks or other events, which name their impression by its id."""
    return kind == FEEDBACK or kind.startswith(EVENTS)


def event_kinds(ledger: Ledger) -> list[str]:
    """The kinds of all stored events, including those of objectives that the settings no longer list."""
    kind = tables.partitions.c.kind
    with ledger.read() as connection:
        return sorted(connection.scalars(sa.select(kind).where(kind.startswith(EVENTS)).distinct()))


class LostFileError(ClickgateError):
    """A file that the ledger names is missing or damaged."""


@dataclass(frozen=True)
class Partition:
    """Rows of one kind in a Parquet file, with the span of their times."""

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
    storage: Storage,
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
        disposal.expect(storage.ledger, [path], disposal.UNFINISHED)
    return write_file(
        storage.files, Partition(kind, path, frame.height, first, last, storage.now(), batch), frame
    )


def write_file(files: Files, partition: Partition, frame: pl.DataFrame) -> Partition:
    # With these notes a ledger that has lost the partition's row can make it again.
    content = as_parquet(frame, {"created": partition.created.isoformat(), "batch": partition.batch or ""})
    files.write(partition.path, content)
    checksum = hashlib.sha256(content).hexdigest()
    return replace(partition, size=len(content), checksum=checksum, merged_into=None, first_row=None)


def commit(connection: sa.Connection, new: Iterable[Partition]) -> None:
    for partition in new:
        row = asdict(partition)
        del row["number"]
        connection.execute(tables.partitions.insert().values(row))
        disposal.cancel(connection, [partition.file])
        _owe_receipts(connection, [partition])


def renumber(connection: sa.Connection, path: str, number: int) -> None:
    """Give a committed partition the place, in the order of commits, of one that it replaces."""
    connection.execute(
        tables.partitions.update().where(tables.partitions.c.path == path).values(number=number)
    )


def commit_merged(connection: sa.Connection, merged: Partition) -> None:
    """Commit a partition under the number that it has, which a forgotten one has just given up."""
    connection.execute(tables.partitions.insert().values(asdict(merged)))
    disposal.cancel(connection, [merged.path])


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


def removed(ledger: Ledger, kind: str, after: int = 0) -> list[Partition]:
    """The partitions that `remove` took out. Their `number` is their place in the order of removals."""
    table = tables.removed_partitions
    query = table.select().where(table.c.kind == kind, table.c.number > after).order_by(table.c.number)
    with ledger.read() as connection:
        return [Partition(**row) for row in connection.execute(query).mappings()]


def append(storage: Storage, kind: str, frame: pl.DataFrame) -> None:
    """Write and commit one partition. It needs no lock, so `clean` must not take it for litter meanwhile."""
    ledger = storage.ledger
    with ledger.read():  # A caller that retries through an outage must not leave a file each time.
        pass
    partition = write(storage, kind, frame, expected=False)
    with ledger.transaction(routine=True) as connection:
        commit(connection, [partition])


def stored(
    ledger: Ledger, kind: str, *, since: datetime | None = None, until: datetime | None = None
) -> list[Partition]:
    """The committed partitions that may hold rows in [since, until], in the order of their commits."""
    return _where(ledger, kind, _overlapping(since, until))


def ending_before(ledger: Ledger, kind: str, time: datetime) -> list[Partition]:
    """The partitions whose rows are all older than `time`."""
    return _where(ledger, kind, tables.partitions.c.last_time < time)


def written(
    ledger: Ledger, kind: str, *, since: datetime | None = None, before: datetime | None = None
) -> list[Partition]:
    """The partitions that were written in [since, before), whatever the times of their rows."""
    created = tables.partitions.c.created
    late_enough = sa.true() if since is None else created >= since
    return _where(ledger, kind, late_enough & (sa.true() if before is None else created < before))


def recent(ledger: Ledger, kind: str, *, written_since: datetime, rows_since: datetime) -> list[Partition]:
    """The partitions that were written since the one time, or that hold rows since the other."""
    table = tables.partitions.c
    return _where(ledger, kind, (table.created >= written_since) | (table.last_time >= rows_since))


def touching(ledger: Ledger, kind: str, start: datetime, end: datetime | None) -> list[Partition]:
    """The partitions that reach into [start, end) by the times of their rows or of their writing."""
    table = tables.partitions.c
    overlaps = (table.last_time >= start) | (table.created >= start)
    if end is not None:
        overlaps &= (table.first_time < end) | (table.created < end)
    return _where(ledger, kind, overlaps)


def from_batch_on(ledger: Ledger, kind: str, batch: str) -> list[Partition]:
    """The partitions of `batch` and of the batches whose ids sort after it."""
    return _where(ledger, kind, tables.partitions.c.batch >= batch)


def of_log_not_made_from(
    ledger: Ledger,
    kind: str,
    *,
    span: tuple[datetime, datetime] | None = None,
    written_since: datetime | None = None,
) -> list[Partition]:
    """The log's partitions whose batch has none of `kind`: those in `span`, or those written since a time."""
    table, others = tables.partitions.c, tables.partitions.alias().c
    is_near = _overlapping(*span) if span else table.created >= written_since
    return _where(ledger, LOG, is_near & ~sa.exists().where(others.batch == table.batch, others.kind == kind))


def _overlapping(since: datetime | None, until: datetime | None) -> sa.ColumnElement[bool]:
    table = tables.partitions.c
    late_enough = sa.true() if since is None else table.last_time >= since
    return late_enough & (sa.true() if until is None else table.first_time <= until)


def after(ledger: Ledger, kind: str, number: int) -> list[Partition]:
    """The partitions that were committed after the one of that number."""
    return _where(ledger, kind, tables.partitions.c.number > number)


def every(ledger: Ledger) -> list[Partition]:
    """The committed partitions of all kinds."""
    return _select(ledger, tables.partitions.select())


def of_batch(ledger: Ledger, batch: str) -> list[Partition]:
    return _select(ledger, tables.partitions.select().where(tables.partitions.c.batch == batch))


def sharing(ledger: Ledger, file: str) -> list[Partition]:
    """The partitions that were merged into `file`."""
    return _select(ledger, tables.partitions.select().where(tables.partitions.c.merged_into == file))


def last(ledger: Ledger, kind: str) -> Partition | None:
    """The partition of this kind that was committed last."""
    table = tables.partitions
    query = table.select().where(table.c.kind == kind).order_by(table.c.number.desc()).limit(1)
    return next(iter(_select(ledger, query)), None)


def _where(ledger: Ledger, kind: str, condition: sa.ColumnElement[bool]) -> list[Partition]:
    """The partitions whose row in the ledger meets `condition`, in the order of their commits."""
    return _select(ledger, tables.partitions.select().where(tables.partitions.c.kind == kind, condition))


def _select(ledger: Ledger, query: sa.Select) -> list[Partition]:
    with ledger.read() as connection:
        found = [Partition(**row) for row in connection.execute(query).mappings()]
    if any(partition.format > FORMAT for partition in found):
        raise ClickgateError("A newer clickgate wrote these partitions; upgrade to read them.")
    # Not ORDER BY, for which SQLite would walk every partition of the kind instead of using an index on time.
    return sorted(found, key=lambda partition: partition.number)


def logged_at(partition: Partition, found: pl.Schema) -> pl.Expr:
    """`LOGGED`, for predictions whose columns are `found`. Only a merged partition has to store it."""
    created = pl.lit(partition.created, pl.Datetime("us", "UTC"))
    return pl.col(LOGGED) if LOGGED in found else created.alias(LOGGED)


def is_whole(files: Files, partition: Partition) -> bool:
    """Whether its file is there and undamaged. The whole file is read."""
    try:
        content = files.read(partition.file)
        if partition.checksum is not None:
            return hashlib.sha256(content).hexdigest() == partition.checksum
        return pl.read_parquet(content).height == partition.rows
    except (FileNotFoundError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False


def scan(storage: Storage, partition: Partition) -> pl.LazyFrame:
    """A partition's rows as they were stored."""
    if path := _local(storage.files, partition):
        rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return rows if partition.first_row is None else rows.slice(partition.first_row, partition.rows)
    for today in _where(storage.ledger, partition.kind, tables.partitions.c.path == partition.path):
        if today.file != partition.file and today.rows == partition.rows:  # Merged since it was listed.
            return scan(storage, today)
    ways = f", deliver batch {partition.batch} again, or `clickgate remove` it" if partition.batch else ""
    raise LostFileError(
        f"The stored file {partition.file} is missing or damaged. Restore it{ways}. "
        "`clickgate doctor` checks the others."
    )


def _local(files: Files, partition: Partition) -> Path | None:
    with suppress(FileNotFoundError):
        path = files.local(partition.file)
        if partition.size in (None, path.stat().st_size):
            return path
    files.forget_copy(partition.file)
    return None
