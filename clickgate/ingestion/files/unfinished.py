"""Remembers the files that ingest had to leave alone. They have no batch, so nothing else would show them."""

from contextlib import suppress
from datetime import datetime

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

_PREFIX = "unfinished/"


class UnfinishedFile(Frozen):
    """A file that is cut off, is still being written or cannot be opened. None of it is stored."""

    source: str
    problem: str
    """Completes a sentence that begins with the file's name."""
    since: datetime
    """When ingest first left it alone."""

    @property
    def sentence(self) -> str:
        return f"{self.source} {self.problem}"


def every(ledger: Ledger) -> list[UnfinishedFile]:
    """The files that are still unfinished, the one that has waited longest first."""
    return sorted(records.under(ledger, _PREFIX, UnfinishedFile), key=lambda file: file.since)


def note(ledger: Ledger, file: UnfinishedFile) -> None:
    with ledger.transaction(routine=True) as connection:
        first = records.get(connection, _PREFIX + file.source, UnfinishedFile) or file
        records.put(connection, _PREFIX + file.source, file.model_copy(update={"since": first.since}))


def forget(connection: Transaction, source: str) -> None:
    records.delete(connection, [_PREFIX + source])


def forget_vanished(ledger: Ledger) -> None:
    """Forget the files that have been deleted or renamed. One that cannot be looked for stays."""
    for file in every(ledger):
        with suppress(InputError, OSError):
            system, path = deliveries.locate(file.source)
            if not system.exists(path):
                with ledger.transaction(routine=True) as connection:
                    forget(connection, file.source)
