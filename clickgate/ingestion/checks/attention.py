"""Says which deliveries wait for a person: quarantined batches, and files that never became whole."""

from clickgate.ingestion.files import unfinished as unfinished_files
from clickgate.ingestion.files.unfinished import UnfinishedFile
from clickgate.storage import batches, journal
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Ledger


def settled(ledger: Ledger) -> dict[str, str]:
    """The quarantined batches that need nothing more, each with the reason."""
    quarantined = _quarantined(ledger)
    found = _dismissed(ledger, quarantined)
    for batch in quarantined:
        if batch.id not in found and (mended := _stored_later(ledger, batch)):
            found[batch.id] = f"A file of the same name was stored later, as batch {mended.id}"
    return found


def unresolved(ledger: Ledger) -> list[Batch]:
    """The quarantined files that may be the only copy of their rows, and that nobody has dismissed.

    A later file of the same name resolves one only if it begins with the same lines. Otherwise it may just
    as well be the next day's export.
    """
    kept = batches.newest(ledger, held=True, status="quarantined")
    dismissed = _dismissed(ledger, kept)
    return [
        batch
        for batch in kept
        if batch.id not in dismissed and not _stored_later(ledger, batch, head=batch.head)
    ]


def waiting(ledger: Ledger) -> list[Batch]:
    """The quarantined batches that are neither mended nor dismissed, newest first."""
    done = settled(ledger)
    return [batch for batch in _quarantined(ledger) if batch.id not in done]


def unfinished(ledger: Ledger) -> list[UnfinishedFile]:
    """The files that ingest has left alone, the one that has waited longest first."""
    return unfinished_files.every(ledger)


def _quarantined(ledger: Ledger) -> list[Batch]:
    return batches.newest(ledger, status="quarantined")


def _dismissed(ledger: Ledger, quarantined: list[Batch]) -> dict[str, str]:
    entries = {entry.subject: entry for entry in reversed(journal.recent(ledger, "dismissal"))}
    return {
        batch.id: f"Dismissed by {entry.actor}" + (f": {entry.reason}" if entry.reason else "")
        for batch in quarantined
        # A batch that is refused again is recorded anew, so an earlier dismissal does not cover it.
        if (entry := entries.get(batch.id)) and entry.time >= batch.created
    }


def _stored_later(ledger: Ledger, batch: Batch, **same: str | None) -> Batch | None:
    """The newest file of the same name, and with the `same` values, if it was stored after `batch`."""
    found = batches.newest(ledger, 1, place=batch.place, status="stored", kind=batch.kind, **same)
    return found[0] if batch.place and found and found[0].created >= batch.created else None
