"""Which quarantined batches still wait for a person."""

import sqlalchemy as sa

from clickgate.logs import batches
from clickgate.logs.batches import Batch
from clickgate.storage import journal, tables
from clickgate.storage.workspace import Workspace


def settled(workspace: Workspace) -> dict[str, str]:
    """The quarantined batches that need nothing more, each with the reason."""
    quarantined = _quarantined(workspace)
    found = _dismissed(workspace, quarantined)
    for batch in quarantined:
        if batch.id not in found and (mended := _stored_later(workspace, batch, sa.true())):
            found[batch.id] = f"A file of the same name was stored later, as batch {mended.id}"
    return found


def unresolved(workspace: Workspace) -> list[Batch]:
    """The quarantined files that may be the only copy of their rows, and that nobody has dismissed.

    A later file of the same name resolves one only if it begins with the same lines. Otherwise it may just
    as well be the next day's export.
    """
    table = tables.batches.c
    kept = batches.newest(workspace, (table.held == sa.true()) & (table.status == "quarantined"))
    dismissed = _dismissed(workspace, kept)
    return [
        batch
        for batch in kept
        if batch.id not in dismissed and not _stored_later(workspace, batch, table.head == batch.head)
    ]


def waiting(workspace: Workspace) -> list[Batch]:
    """Newest first."""
    done = settled(workspace)
    return [batch for batch in _quarantined(workspace) if batch.id not in done]


def _quarantined(workspace: Workspace) -> list[Batch]:
    return batches.newest(workspace, tables.batches.c.status == "quarantined")


def _dismissed(workspace: Workspace, quarantined: list[Batch]) -> dict[str, str]:
    entries = {entry.subject: entry for entry in reversed(journal.recent(workspace, "dismissal"))}
    return {
        batch.id: f"Dismissed by {entry.actor}" + (f": {entry.reason}" if entry.reason else "")
        for batch in quarantined
        # A batch that is refused again is recorded anew, so an earlier dismissal does not cover it.
        if (entry := entries.get(batch.id)) and entry.time >= batch.created
    }


def _stored_later(workspace: Workspace, batch: Batch, condition: sa.ColumnElement[bool]) -> Batch | None:
    """The newest stored file of the same name that meets `condition`."""
    table = tables.batches.c
    later = (table.place == batch.place) & (table.status == "stored") & (table.created >= batch.created)
    found = batches.newest(workspace, later & (table.kind == batch.kind) & condition, 1)
    return found[0] if batch.place and found else None
