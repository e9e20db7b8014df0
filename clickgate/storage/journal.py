"""Things that happened and that no other table shows, such as an approval or a file that came again."""

import uuid
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

Kind = Literal["approval", "dismissal", "redelivery"]


class Entry(Frozen):
    time: datetime
    kind: Kind
    subject: str
    """A version's name or a batch's id."""
    text: str
    actor: str = ""
    reason: str = ""


def add(workspace: Workspace, entry: Entry) -> None:
    key = f"{_prefix(entry.kind)}{entry.time.astimezone(UTC):%Y%m%d%H%M%S%f}{uuid.uuid4().hex[:8]}"
    with workspace.ledger.transaction() as connection:
        put_record(connection, key, entry)


def recent(workspace: Workspace, kind: Kind, limit: int | None = None) -> list[Entry]:
    """Newest first."""
    table = tables.records.c
    query = sa.select(table.value).where(table.key.startswith(_prefix(kind)))
    with workspace.ledger.read() as connection:
        return [*map(Entry.model_validate, connection.scalars(query.order_by(table.key.desc()).limit(limit)))]


def _prefix(kind: Kind) -> str:
    return f"journal/{kind}/"
