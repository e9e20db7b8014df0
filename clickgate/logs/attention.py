"""Which quarantined batches still wait for a person."""

from clickgate.logs import batches
from clickgate.logs.batches import Batch
from clickgate.storage import journal, tables
from clickgate.storage.workspace import Workspace


def settled(workspace: Workspace) -> dict[str, str]:
    """The quarantined batches that need nothing more, each with the reason."""
    dismissals = {entry.subject: entry for entry in reversed(journal.recent(workspace, "dismissal"))}
    found, table = {}, tables.batches.c
    for batch in _quarantined(workspace):
        later = (table.place == batch.place) & (table.status == "stored") & (table.created >= batch.created)
        # A batch that is refused again is recorded anew, so an earlier dismissal does not cover it.
        if (entry := dismissals.get(batch.id)) and entry.time >= batch.created:
            found[batch.id] = f"Dismissed by {entry.actor}" + (f": {entry.reason}" if entry.reason else "")
        elif batch.place and (mended := batches.newest(workspace, later & (table.kind == batch.kind), 1)):
            found[batch.id] = f"A file of the same name was stored later, as batch {mended[0].id}"
    return found


def waiting(workspace: Workspace) -> list[Batch]:
    """Newest first."""
    done = settled(workspace)
    return [batch for batch in _quarantined(workspace) if batch.id not in done]


def _quarantined(workspace: Workspace) -> list[Batch]:
    return batches.newest(workspace, tables.batches.c.status == "quarantined")
