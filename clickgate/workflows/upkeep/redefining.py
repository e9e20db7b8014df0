"""Handles a change to a setting that affects how logs are read.

Either the stored files are read again, or the setting applies to new files only.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from clickgate.errors import InputError, RefusedError
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.intake import one_file, withdrawing, writer
from clickgate.ingestion.sources.originals import Sources, as_delivered
from clickgate.ingestion.stored import stored_settings
from clickgate.ingestion.upgrades import ANOTHER_COLUMN, Settings
from clickgate.ingestion.values.times import EARLIEST
from clickgate.runtime.progress import progress_bar
from clickgate.storage import batches, extents, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.ledger import Transaction
from clickgate.workflows.upkeep import inventory
from clickgate.workflows.workspace import Workspace

Changes = Mapping[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Redefinition:
    """Says how a change of the settings was applied to the stored rows."""

    changed: tuple[str, ...]
    """The keys of the settings that had changed."""
    read_again: int = 0
    """How many batches were read again from their files."""
    removed: tuple[str, ...] = ()
    """The batches that were removed because their files could not be found."""
    warnings: tuple[str, ...] = ()


def for_new_deliveries(workspace: Workspace) -> Redefinition:
    """Apply the changed settings to new files only, and keep the stored rows as they are."""
    with workspace.ledger.lock("ingest"):
        changed = _changes(workspace)
        if unmixable := [key for found in changed.values() for key in stored_settings.cannot_be_mixed(found)]:
            raise InputError(
                f"With this change of {', '.join(dict.fromkeys(unmixable))}, old and new rows cannot stand "
                "together. Run `clickgate redefine --stored`."
            )
        with workspace.ledger.transaction() as connection:
            for kind, found in changed.items():
                today = stored_settings.today(workspace.config, kind)
                then = today | {key: was for key, (was, _) in found.items() if was != ANOTHER_COLUMN}
                for batch in _stored(workspace, kind) if found else ():
                    if not batch.settings:  # It is older than the record of them, and may need mending.
                        batches.record(connection, batch.model_copy(update={"settings": then}))
                stored_settings.keep(connection, kind, today)
    return Redefinition(_keys(changed))


def for_stored_rows(workspace: Workspace, named: Sequence[Delivery], drop: Removal | None) -> Redefinition:
    """Read each stored batch's file again. A missing file is an error, or with `drop` a removal."""
    with workspace.ledger.lock("train"), workspace.ledger.lock("ingest"):
        changed, sources = _changes(workspace), Sources(workspace.storage, workspace.config.source, named)
        stale = [
            batch
            for kind, found in changed.items()
            for batch in _stored(workspace, kind)
            if _is_stale(workspace, batch, found, any(changed.values()))
        ]
        files = {batch.id: sources.find(batch) for batch in stale}
        missing = [batch for batch in stale if files[batch.id] is None]
        if missing and drop is None:
            raise InputError(
                f"Nothing was changed, because the files of {len(missing):,} batches cannot be found: "
                f"{inventory.some(f'{batch.id} ({batch.source})' for batch in missing)}. Name the folder "
                "that holds them now, or add --drop-missing to remove those batches."
            )
        _read_again(workspace, stale, files, changed)
        for batch in missing:
            assert drop is not None
            withdrawing.take_out(workspace.storage, workspace.config, batch, drop)
        with workspace.ledger.transaction() as connection:
            for kind in changed:
                stored_settings.keep(connection, kind, stored_settings.today(workspace.config, kind))
    return Redefinition(_keys(changed), len(stale) - len(missing), tuple(batch.id for batch in missing))


def _read_again(
    workspace: Workspace,
    stale: list[Batch],
    files: Mapping[str, Delivery | None],
    changed: Mapping[str, Changes],
) -> None:
    waiting, done = {batch.id for batch in stale}, dict[str, Batch]()
    with progress_bar("Reading again", len(stale)) as advance:
        for batch in stale:
            if found := files[batch.id]:
                keys = changed[batch.kind]
                under = workspace.with_config(
                    stored_settings.under(workspace.config, _wanted(workspace, batch, keys))
                )
                with as_delivered(found, batch) as delivery:
                    outcome = one_file.read_afresh(
                        under.storage,
                        under.config,
                        delivery,
                        batch,
                        start=_start(workspace, batch, keys, done.get(batch.kind)),
                        ignored=lambda other: other.batch in waiting,
                        also=partial(_mark_half_done, workspace, changed),
                    )
                if outcome.reason:
                    raise RefusedError(
                        f"{batch.source} does not pass under these settings. {outcome.reason} Correct "
                        f"clickgate.yaml or `clickgate remove {batch.id}`, then run this again."
                    )
                waiting.remove(batch.id)
                done |= {batch.kind: batch} if outcome.rows else {}
            advance(1)


def _mark_half_done(workspace: Workspace, changed: Mapping[str, Changes], connection: Transaction) -> None:
    """Until every batch has been read again, neither the old value nor the new one is true of them all."""
    for kind, found in changed.items():
        half_done = dict.fromkeys(found, stored_settings.HALF_DONE)
        stored_settings.keep(connection, kind, stored_settings.today(workspace.config, kind) | half_done)


def _changes(workspace: Workspace) -> dict[str, Changes]:
    config = workspace.config
    kinds = [partitions.LOG, partitions.IMPRESSIONS, partitions.FEEDBACK]
    kinds += [*map(partitions.events, config.objectives), *map(partitions.side_table, config.entities)]
    return {kind: stored_settings.changes(workspace.storage, workspace.config, kind) for kind in kinds}


def _keys(changed: Mapping[str, Changes]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for found in changed.values() for key in found))


def _stored(workspace: Workspace, kind: str) -> list[Batch]:
    """Return the stored batches in the order of delivery, which decides which copy of a row counts."""
    numbers = extents.first_number_by_batch(workspace.ledger, [kind, partitions.REPLACED])
    found = batches.newest(workspace.ledger, kind=kind, status="stored")
    # One that has rows and no partition was cleared by retention.
    kept = (batch for batch in found if batch.id in numbers or not batch.rows)
    return sorted(kept, key=lambda batch: (batch.order, numbers.get(batch.id, math.inf)))


def _wanted(workspace: Workspace, batch: Batch, keys: Changes) -> Settings:
    """Return the batch's own settings with the changed ones replaced. Its other column names stay."""
    today = stored_settings.today(workspace.config, batch.kind)
    return today | {key: value for key, value in batch.settings.items() if keys and key not in keys}


def _is_stale(workspace: Workspace, batch: Batch, keys: Changes, has_changes: bool) -> bool:
    """Whether the batch must be read again.

    If no setting has changed, that is so for the batches that `for_new_deliveries` left as they were.
    """
    if has_changes and not keys:
        return False
    if not batch.settings and not keys:
        return False
    wanted = _wanted(workspace, batch, keys)
    differing = stored_settings.differences(batch.settings, wanted) if batch.settings else keys
    if batch.source == batches.SERVED:
        # Its times, ids and weights came from no file. Its label is what the service was told.
        return bool(keys) and (
            "columns.label" in differing or bool(stored_settings.cannot_be_mixed(differing))
        )
    return bool(differing)


def _start(workspace: Workspace, batch: Batch, keys: Changes, previous: Batch | None) -> datetime | None:
    """Return the time from which the batch's rows are numbered if they have no time of their own."""
    if not any(key.endswith(".time") for key in keys):
        return batch.start or min(
            (p.first_time for p in partitions.of_batch(workspace.ledger, batch.id)), default=None
        )
    if batch.kind != partitions.LOG:
        return batch.created if previous else EARLIEST
    ends = [p.last_time for p in partitions.of_batch(workspace.ledger, previous.id)] if previous else []
    return max(ends) + writer.CLOCK_STEP if ends else writer.CLOCK_START
