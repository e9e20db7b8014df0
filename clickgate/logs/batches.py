"""The ledger's record of each delivered file: what was stored, what was not, and why."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

FORMAT = 1


class Check(Frozen):
    name: str
    blocks: bool
    """A failure quarantines the batch; otherwise it only warns."""
    passed: bool
    found: str


class Batch(Frozen):
    format: int = FORMAT
    id: str
    kind: str
    """The kind of the partitions that it feeds."""
    source: str
    status: Literal["stored", "quarantined"]
    created: datetime
    size: int = 0
    """Decompressed bytes."""
    origin: str | None = None
    """The batch that this file was before lines were appended to it."""
    rows: int = 0
    duplicates: int = 0
    quarantined: int = 0
    reason: str | None = None
    """Why it was quarantined whole."""
    unreadable: bool = False
    """It could not be read to its end, so it never reached the checks."""
    checks: tuple[Check, ...] = ()
    report: str | None = None
    """An HTML page in `workspace.files`."""

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.checks if not check.passed and not check.blocks]

    @property
    def folder(self) -> str:
        return quarantine_folder(self.id)


def quarantine_folder(batch_id: str) -> str:
    """Where a batch's bad rows and, if it has any, its original are kept."""
    return f"quarantine/{batch_id}"


def get(workspace: Workspace, batch_id: str) -> Batch | None:
    return next(
        iter(_select(workspace, tables.batches.select().where(tables.batches.c.id == batch_id))), None
    )


def recent(workspace: Workspace, limit: int | None = None) -> list[Batch]:
    """Newest first."""
    table = tables.batches
    return _select(workspace, table.select().order_by(table.c.created.desc(), table.c.id).limit(limit))


def stored_from(workspace: Workspace, source: str, kind: str) -> list[Batch]:
    """What one address has delivered."""
    table = tables.batches
    query = table.select().where(table.c.source == source, table.c.kind == kind, table.c.status == "stored")
    return _select(workspace, query)


def record(connection: sa.Connection, batch: Batch) -> None:
    """Keep `batch`, in place of any earlier attempt at it."""
    columns = {"id", "kind", "source", "status", "created"}
    details = batch.model_dump(mode="json", exclude=columns)
    connection.execute(tables.batches.delete().where(tables.batches.c.id == batch.id))
    connection.execute(tables.batches.insert().values(**batch.model_dump(include=columns), details=details))


def _select(workspace: Workspace, query: sa.Select) -> list[Batch]:
    with workspace.ledger.read() as connection:
        found = [dict(row) for row in connection.execute(query).mappings()]
    if any(row["details"]["format"] > FORMAT for row in found):
        raise ClickgateError("A newer clickgate recorded these batches; upgrade to read them.")
    return [Batch(**row.pop("details"), **row) for row in found]
