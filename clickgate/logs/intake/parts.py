"""The part files of one export. Each is a batch of its own, but where it was cut says nothing about it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from clickgate.errors import InputError
from clickgate.logs import batches, partitions
from clickgate.logs.batches import Batch, Check
from clickgate.logs.deliveries import Delivery
from clickgate.logs.delta import DeltaTable
from clickgate.logs.intake.good_rows import GoodRows
from clickgate.logs.intake.recognition import place
from clickgate.logs.profiles import Profile
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


class Export:
    def __init__(self, workspace: Workspace, parts: Sequence[Delivery]) -> None:
        self._workspace, self._parts = workspace, parts
        self._checks: list[Check] = []

    def checks(self, batch: Batch, before: Profile) -> list[Check]:
        """The checks that block, on all the parts as one file. They are read once, when first asked for."""
        from clickgate.logs import checks

        if not self._checks:
            tally = GoodRows(self._workspace, self._parts[0], batch).tally
            for part in self._parts:
                rows = GoodRows(self._workspace, part, batch)
                rows.tally = tally
                with suppress(InputError, OSError):  # Such a part is refused in its own turn.
                    for _ in rows:
                        pass
            self._checks = [
                check.model_copy(update={"found": f"of {len(self._parts)} parts together, {check.found}"})
                for check in checks.structure(tally, self._workspace.config, before)
            ]
        return self._checks


def exports(
    workspace: Workspace, files: Sequence[tuple[Delivery, str]]
) -> dict[tuple[str | None, str], Export]:
    """Those of which several parts are among `files`, by their folder and the kind of their rows."""
    found: dict[tuple[str | None, str], list[Delivery]] = defaultdict(list)
    for delivery, kind in files:
        found[delivery.export, kind].append(delivery)
    return {key: Export(workspace, parts) for key, parts in found.items() if key[0] and len(parts) > 1}


def outgoing(workspace: Workspace, delta_tables: Iterable[DeltaTable]) -> dict[str, Batch]:
    """The stored batches of logs and clicks whose files have left these Delta tables, by their ids."""
    found, columns = {}, tables.batches.c
    is_stored = (columns.status == "stored") & columns.kind.in_(partitions.WITH_IDS)
    for table in set(delta_tables):
        folder = place(workspace, f"{table.address}/")
        for batch in batches.newest(workspace, is_stored & columns.place.startswith(folder, autoescape=True)):
            # SQLite's LIKE ignores case.
            if (
                str(batch.place).startswith(folder)
                and str(batch.place).removeprefix(folder) not in table.files
            ):
                found[batch.id] = batch
    return found
