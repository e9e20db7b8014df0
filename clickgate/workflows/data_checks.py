"""What became of the files that were delivered, and which of them wait for a person."""

from dataclasses import dataclass
from typing import Any

from clickgate.errors import InputError
from clickgate.ingestion.checks import attention, quarantine
from clickgate.ingestion.files.unfinished import UnfinishedFile
from clickgate.runtime.login import login
from clickgate.storage import batches, journal
from clickgate.storage.batches import Batch
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

_SHOWN_ROWS = 100


@dataclass(frozen=True)
class DataChecks:
    """What the Data checks page lists."""

    waiting: list[Batch]
    """The quarantined batches that are neither mended nor dismissed."""
    recent: list[Batch]
    settled: dict[str, str]
    """Why a quarantined batch needs nothing more, by its id."""
    redeliveries: list[journal.Entry]
    unfinished: list[UnfinishedFile]
    """The files that were left alone, such as one that is cut off in the middle of a line."""


@dataclass(frozen=True)
class CheckedBatch:
    """One batch with its bad rows and, if it is quarantined and needs nothing more, the reason."""

    batch: Batch
    settled: str | None
    bad_rows: list[dict[str, Any]]
    """The first few bad rows. Each has `line`, `reason` and `text`."""


@workflow
def data_checks(workspace: Workspace, limit: int) -> DataChecks:
    return DataChecks(
        waiting=attention.waiting(workspace.ledger),
        recent=batches.recent(workspace.ledger, limit),
        settled=attention.settled(workspace.ledger),
        redeliveries=journal.recent(workspace.ledger, "redelivery", limit),
        unfinished=attention.unfinished(workspace.ledger),
    )


@workflow
def checked_batch(workspace: Workspace, batch: str) -> CheckedBatch:
    found = quarantine.find(workspace.ledger, batch)
    bad_rows = quarantine.bad_rows(workspace.files, found).head(_SHOWN_ROWS).to_dicts()
    return CheckedBatch(found, attention.settled(workspace.ledger).get(found.id), bad_rows)


@workflow
def dismiss(workspace: Workspace, batch: str, *, reason: str = "", actor: str = "") -> None:
    """Say that a quarantined batch needs nothing more. It stays in quarantine, and can still be replayed.

    >>> clickgate.dismiss("ads", clickgate.quarantine("ads")[0].id, reason="sent by mistake")
    """
    found = quarantine.find(workspace.ledger, batch)
    if found.status != "quarantined":
        raise InputError(f"Batch {found.id} is {found.status}; only a quarantined one can be dismissed.")
    said = {"subject": found.id, "text": found.source, "actor": actor or login(), "reason": reason}
    journal.add(workspace.ledger, journal.Entry(time=workspace.now(), kind="dismissal", **said))
