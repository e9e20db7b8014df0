"""Things that happened and that no other table shows, such as an approval or a file that came again."""

import uuid
from datetime import UTC, datetime
from typing import Literal

from clickgate.config.values import Frozen
from clickgate.storage import records
from clickgate.storage.ledger import Ledger

Kind = Literal["approval", "dismissal", "redelivery", "tuning"]


class Entry(Frozen):
    time: datetime
    kind: Kind
    subject: str
    """A version's name or a batch's id."""
    text: str
    actor: str = ""
    reason: str = ""


def add(ledger: Ledger, entry: Entry) -> None:
    key = f"{_prefix(entry.kind)}{entry.time.astimezone(UTC):%Y%m%d%H%M%S%f}{uuid.uuid4().hex[:8]}"
    with ledger.transaction() as connection:
        records.put(connection, key, entry)


def recent(ledger: Ledger, kind: Kind, limit: int | None = None) -> list[Entry]:
    """The latest entries of one kind, newest first."""
    return records.under(ledger, _prefix(kind), Entry, last=limit)[::-1]


def _prefix(kind: Kind) -> str:
    return f"journal/{kind}/"
