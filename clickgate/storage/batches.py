"""The ledger's record of each delivered file: what was stored, what was not, and why."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage import disposal, receipts, tables
from clickgate.storage.ledger import Ledger

FORMAT = 1
SERVED = "served traffic"
"""The `source` of a batch that is a window of served impressions."""
KAFKA = "kafka://"
"""The `source` of a batch of messages is this and their topic."""
_COLUMNS = {"id", "kind", "source", "status", "created", "place", "head", "origin"}


class Check(Frozen):
    name: str
    blocks: bool
    """If true, a failure quarantines the batch. Otherwise it only warns."""
    passed: bool
    found: str


class Removal(Frozen):
    actor: str
    reason: str
    time: datetime
    by_its_table: bool = False
    """Its file left a Delta table. It comes back if the table is restored."""


class TableExport(Frozen):
    """One export of a side table, which may have come in several files."""

    name: str
    content: str
    """A digest of its files, and of whether it is whole."""
    parts: int
    whole: bool
    """The keys that it leaves out lose their values."""


class Redacted(Frozen):
    """A batch's file as an erasure left it: the erased rows are blank."""

    size: int
    digest: str


class Batch(Frozen):
    format: int = FORMAT
    id: str
    kind: str
    """The kind of the partitions that it feeds."""
    source: str
    place: str | None = None
    """The source again, but relative to the workspace if it lies inside. Only a file has one."""
    head: str | None = None
    """A digest of its first lines, which stay the same while it grows."""
    status: Literal["stored", "quarantined", "removed"]
    created: datetime
    turn: int = 0
    """Its place among all deliveries. A replay does not change it."""
    size: int = 0
    """The file's size in bytes, after decompression."""
    origin: str | None = None
    """The batch that this file was before lines were appended to it."""
    last_line: int | None = None
    after_line: int = 0
    """The lines up to this one belong to the batches that the file was before it grew."""
    rows: int = 0
    duplicates: int = 0
    replaced: int = 0
    """Of the duplicates, those that differed from the stored row and took its place."""
    erased: int = 0
    """Rows that were dropped because they hold a value that has been erased."""
    quarantined: int = 0
    reason: str | None = None
    """Why it was quarantined whole."""
    unreadable: bool = False
    """It could not be read to its end, so it never reached the checks."""
    checks: tuple[Check, ...] = ()
    report: str | None = None
    """The path of its HTML report in the file store."""
    settings: dict[str, Any] = {}
    """The settings that it was read under."""
    overlaps: tuple[str, ...] | None = None
    """The batches that hold the rows which were dropped from this one as duplicates. None is unknown."""
    incomplete: bool = False
    """A batch among its `overlaps` was removed, and this one has not been read again since."""
    removals: tuple[Removal, ...] = ()
    readings: int = 0
    """How often its partitions were replaced by reading its file again."""
    start: datetime | None = None
    """In a log without times, the time of its first new row, if its corrections lie before that."""
    values: dict[str, str | None] | None = None
    """The partition values that a Delta table's log gave its file."""
    export: TableExport | None = None
    same_as: str | None = None
    """The id that its content has, if this side table came again after another."""
    redacted: Redacted | None = None

    @property
    def order(self) -> tuple[int, datetime]:
        """A sort key. Where two batches differ about a row, the one with the higher key holds."""
        return self.turn, self.created

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.checks if not check.passed and not check.blocks]

    @property
    def folder(self) -> str:
        return quarantine_folder(self.id)


def quarantine_folder(batch_id: str) -> str:
    """Where a batch's bad rows and, if it has any, its original are kept."""
    return f"quarantine/{batch_id}"


def get(ledger: Ledger, batch_id: str) -> Batch | None:
    return next(iter(_select(ledger, tables.batches.select().where(tables.batches.c.id == batch_id))), None)


def recent(ledger: Ledger, limit: int | None = None) -> list[Batch]:
    """The latest batches, newest first."""
    table = tables.batches
    return _select(ledger, table.select().order_by(table.c.created.desc(), table.c.id).limit(limit))


def newest(
    ledger: Ledger, limit: int | None = None, **wanted: str | bool | Collection[str] | None
) -> list[Batch]:
    """The batches whose columns have the `wanted` values, or one of several values. Newest first."""
    return _newest(ledger, _matching(**wanted), limit)


def with_count(ledger: Ledger, count: Literal["duplicates", "replaced"], **wanted: str) -> list[Batch]:
    """As `newest`, but only the batches in which that count is above zero."""
    return _newest(ledger, _matching(**wanted) & (tables.batches.c.details[count].as_integer() > 0))


def incomplete(ledger: Ledger) -> list[Batch]:
    """The stored batches that must be read again, because a removed batch held some of their rows."""
    is_incomplete = tables.batches.c.details["incomplete"].as_boolean() == sa.true()
    return _newest(ledger, _matching(status="stored") & is_incomplete)


def stored_from_folder(ledger: Ledger, folder: str) -> list[Batch]:
    is_inside = tables.batches.c.place.startswith(folder, autoescape=True)
    found = _newest(ledger, _matching(status="stored") & is_inside)
    return [batch for batch in found if str(batch.place).startswith(folder)]  # SQLite's LIKE ignores case.


def with_content(ledger: Ledger, batch_id: str, head: str | None) -> list[Batch]:
    """The batch of that id, and the side tables with the same content that came again later."""
    table = tables.batches.c
    again = (table.head == head) & (table.details["same_as"].as_string() == batch_id)
    return _newest(ledger, (table.id == batch_id) | again)


def without_head(ledger: Ledger, ending: str, limit: int, **wanted: str | Collection[str]) -> list[Batch]:
    """The batches whose first lines are not on record, and whose address has that ending."""
    is_there = tables.batches.c.source.endswith(ending, autoescape=True)
    return _newest(ledger, _matching(head=None, **wanted) & is_there, limit)


def worth_telling(ledger: Ledger, limit: int) -> list[Batch]:
    """The newest batches, without the windows of served traffic and the messages that were simply stored."""
    table = tables.batches.c
    is_routine = (table.source == SERVED) | (table.source.startswith(KAFKA) & ~table.held)
    return _newest(ledger, ~is_routine | (table.status != "stored"), limit)


def in_quarantine_since_before(ledger: Ledger, time: datetime) -> list[Batch]:
    return _newest(ledger, _matching(held=True) & (tables.batches.c.created < time))


def mark_quarantine_cleared(connection: sa.Connection, cleared: Collection[Batch]) -> None:
    connection.execute(
        tables.batches.update().where(_matching(id=[b.id for b in cleared])).values(held=False)
    )


def exists(connection: sa.Connection, batch_id: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_matching(id=batch_id)))))


def _matching(**wanted: str | bool | Collection[str] | None) -> sa.ColumnElement[bool]:
    columns = tables.batches.c
    return sa.and_(
        sa.true(),
        *(
            columns[name] == value if isinstance(value, str | bool | None) else columns[name].in_(value)
            for name, value in wanted.items()
        ),
    )


def _newest(ledger: Ledger, condition: sa.ColumnElement[bool], limit: int | None = None) -> list[Batch]:
    """The batches whose row in the ledger meets `condition`, newest first."""
    table = tables.batches
    order = table.c.created.desc(), table.c.details["turn"].as_integer().desc()
    return _select(ledger, table.select().where(condition).order_by(*order).limit(limit))


def next_turn(ledger: Ledger) -> int:
    with ledger.read() as connection:
        return 1 + (connection.scalar(sa.select(sa.func.count()).select_from(tables.batches)) or 0)


def of_export(ledger: Ledger, batch: Batch) -> list[Batch]:
    """The stored parts of the side table's export that `batch` belongs to."""
    table = tables.batches.c
    is_part = table.details["export", "name"].as_string() == (batch.export and batch.export.name)
    return _newest(ledger, (table.kind == batch.kind) & (table.status == "stored") & is_part)


def family(ledger: Ledger, batch: Batch) -> list[Batch]:
    """The other recorded batches that its file was, before or after it grew. The shortest first."""
    table, origin = tables.batches.c, batch.origin or batch.id
    found = _select(ledger, tables.batches.select().where((table.id == origin) | (table.origin == origin)))
    return sorted((other for other in found if other.id != batch.id), key=lambda other: other.size)


def record(connection: sa.Connection, batch: Batch) -> None:
    """Keep `batch`, in place of any earlier attempt at it."""
    row = batch.model_dump(include=_COLUMNS) | {"details": batch.model_dump(mode="json", exclude=_COLUMNS)}
    connection.execute(tables.batches.delete().where(tables.batches.c.id == batch.id))
    connection.execute(tables.batches.insert().values(**row, held=bool(batch.reason or batch.quarantined)))
    disposal.cancel(connection, [batch.folder])
    receipts.owe(connection, tables.batches, batch.id)


def _select(ledger: Ledger, query: sa.Select) -> list[Batch]:
    with ledger.read() as connection:
        found = [dict(row) for row in connection.execute(query).mappings()]
    if any(row["details"]["format"] > FORMAT for row in found):
        raise ClickgateError("A newer clickgate recorded these batches; upgrade to read them.")
    return [Batch(**row["details"] | {name: row[name] for name in _COLUMNS}) for row in found]
