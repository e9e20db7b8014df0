"""Finds the file of a stored batch again, so that it can be read once more. Only equal content counts."""

import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.files import deliveries, recognition
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.storage import batches
from clickgate.storage.batches import Batch
from clickgate.storage.stores import Storage

_BLOCK_BYTES = 1 << 20


class Sources:
    """Looks for a batch's file where it lay, in quarantine, and among the files that a person has `named`."""

    def __init__(self, storage: Storage, source: Source, named: Sequence[Delivery] = ()) -> None:
        self._storage, self._source = storage, source
        self._named: dict[str | None, list[Delivery]] = defaultdict(list)
        for delivery in named:
            self._named[posixpath.basename(delivery.path)].append(delivery)
            with suppress(InputError):
                self._named[recognition.head_of(delivery)].append(delivery)

    def find(self, batch: Batch) -> Delivery | None:
        """The batch's file, which may have grown since."""
        for delivery in self._candidates(batch) if batch.place else ():
            with suppress(InputError, OSError):
                if recognition.begins_with(delivery, batch):
                    return delivery
        return None

    def _candidates(self, batch: Batch) -> Iterator[Delivery]:
        yield from self._named[batch.head]
        yield from self._named[posixpath.basename(batch.source)]
        for member in (batch, *reversed(batches.family(self._storage.ledger, batch))):
            for address in recognition.source_of(self._storage, self._source, member):
                with suppress(InputError):
                    yield Delivery(*deliveries.locate(address))
        with suppress(InputError):
            yield quarantine.original(self._storage.files, batch)


@contextmanager
def as_delivered(found: Delivery, batch: Batch) -> Iterator[Delivery]:
    """Yield the file that `Sources.find` found, without whatever has been appended to it since."""
    if found.content().size in (batch.size, batch.redacted and batch.redacted.size):
        yield replace(found, copy_of=batch.source, values=batch.values)
        return
    with tempfile.TemporaryDirectory(prefix="clickgate-source-") as folder:
        path = Path(folder) / "original"
        with found.open() as stream, path.open("wb") as copy:
            while block := stream.read(min(_BLOCK_BYTES, batch.size - copy.tell())):
                copy.write(block)
        yield Delivery(LocalFileSystem(), str(path), copy_of=batch.source, values=batch.values)
