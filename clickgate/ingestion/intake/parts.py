"""Judges the part files of one export together. Each is a batch, but where it was cut is arbitrary."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.checks.profiles import Profile
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.delta import DeltaTable
from clickgate.ingestion.files.recognition import place
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, Check
from clickgate.storage.stores import Storage


class PartFiles:
    """The files of one export that came in the same call."""

    def __init__(self, storage: Storage, config: Config, parts: Sequence[Delivery]) -> None:
        self._storage, self._config, self._parts = storage, config, parts
        self._checks: list[Check] = []

    def checks(self, batch: Batch, before: Profile) -> list[Check]:
        """The checks that block, on all the parts as one file. They are read once, when first asked for."""
        from clickgate.ingestion.checks import suite

        if not self._checks:
            tally = GoodRows(self._storage, self._config, formats.reader(self._parts[0]), batch).tally
            for part in self._parts:
                rows = GoodRows(self._storage, self._config, formats.reader(part), batch)
                rows.tally = tally
                with suppress(InputError, OSError):  # Such a part is refused in its own turn.
                    for _ in rows:
                        pass
            self._checks = [
                check.model_copy(update={"found": f"of {len(self._parts)} parts together, {check.found}"})
                for check in suite.structure(tally, self._config, before)
            ]
        return self._checks


def exports(
    storage: Storage, config: Config, files: Sequence[tuple[Delivery, str]]
) -> dict[tuple[str | None, str], PartFiles]:
    """The exports that have several parts among `files`, by their folder and the kind of their rows."""
    found: dict[tuple[str | None, str], list[Delivery]] = defaultdict(list)
    for delivery, kind in files:
        found[delivery.export, kind].append(delivery)
    return {
        key: PartFiles(storage, config, parts) for key, parts in found.items() if key[0] and len(parts) > 1
    }


def outgoing(storage: Storage, delta_tables: Iterable[DeltaTable]) -> dict[str, Batch]:
    """The stored batches of logs and clicks whose files have left these Delta tables, by their ids."""
    found = {}
    for table in set(delta_tables):
        folder = place(storage, f"{table.address}/")
        for batch in batches.stored_from_folder(storage.ledger, folder):
            if partitions.has_ids(batch.kind) and str(batch.place).removeprefix(folder) not in table.files:
                found[batch.id] = batch
    return found
