"""Takes a stored batch out, and works out what has already learned from it."""

from collections.abc import Sequence

import sqlalchemy as sa

from clickgate.errors import InputError
from clickgate.logs import batches, merging, partitions
from clickgate.logs.batches import Batch, Removal
from clickgate.logs.intake import one_file
from clickgate.logs.intake.sources import Sources
from clickgate.logs.partitions import Partition
from clickgate.registry import versions
from clickgate.registry.versions import Version
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def remove(workspace: Workspace, batch_id: str, removal: Removal) -> tuple[Batch, list[Batch]]:
    """The batch, and the others that lack rows now because their files cannot be found.

    Removing a batch a second time only finishes what a killed run left.
    """
    with workspace.ledger.lock("ingest"):
        batch = batches.get(workspace, batch_id)
        if batch is None:
            raise InputError(f"There is no batch {batch_id!r}; `clickgate batches` lists them.")
        if batch.status == "quarantined":
            raise InputError(f"Batch {batch.id} is in quarantine: none of it is stored.")
        if batch.status == "stored":
            batch = take_out(workspace, batch, removal)
        sources = Sources(workspace)
        for other in _incomplete(workspace):
            if found := sources.find(other):
                one_file.complete(workspace, found, other)
        return batch, _incomplete(workspace)


def take_out(workspace: Workspace, batch: Batch, removal: Removal) -> Batch:
    """The caller holds the `ingest` lock."""
    own, repeating = partitions.of_batch(workspace, batch.id), _repeating(workspace, batch)
    removed = batch.model_copy(update={"status": "removed", "removals": (*batch.removals, removal)})
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, own)
        batches.record(connection, removed)
        for other in repeating:
            batches.record(connection, other.model_copy(update={"incomplete": True}))
    merging.repack(workspace, own)
    return removed


def versions_that_saw(workspace: Workspace, batch: Batch) -> list[str]:
    taken = _taken_out(workspace, batch)
    return [version.name for version in versions.every(workspace) if _saw(workspace, version, batch, taken)]


def learner_saw(workspace: Workspace, batch: Batch) -> bool:
    from clickgate.online import learner

    online = learner.current(workspace)
    if online is None:
        return False
    if batch.kind in map(partitions.side_table, online.log_schema.entities):
        return learner.has_learned_removed_rows(workspace, online)
    return not {p.path for p in _taken_out(workspace, batch)}.isdisjoint(online.consumed)


def _taken_out(workspace: Workspace, batch: Batch) -> list[Partition]:
    gone = partitions.removed(workspace, partitions.LOG)
    if batch.kind != partitions.FEEDBACK:
        return [partition for partition in gone if partition.batch == batch.id]
    # Clicks reach a model only through the rows that they labelled, which the join has now replaced.
    clicks = [p for p in partitions.removed(workspace, batch.kind) if p.batch == batch.id]
    wait = workspace.config.clicks.wait
    return [
        rows
        for rows in gone
        if rows.created >= batch.created
        and any(rows.first_time <= p.last_time and p.first_time <= rows.last_time + wait for p in clicks)
    ]


def _saw(workspace: Workspace, version: Version, batch: Batch, taken: Sequence[Partition]) -> bool:
    manifest, was_stored = version.manifest, batch.created <= version.created <= batch.removals[-1].time
    if batch.kind in map(partitions.side_table, manifest.log_schema.entities):
        return was_stored
    if learned := set(versions.whole_manifest(workspace, version).lineage.partitions):
        return any(partition.path in learned for partition in taken)
    # The list went with its files, so the times must tell.
    first, last = manifest.lineage.first_time, manifest.seen_through
    return was_stored and any(p.last_time >= first and p.first_time <= last for p in taken)


def _repeating(workspace: Workspace, batch: Batch) -> list[Batch]:
    """The files that had rows dropped because `batch` held them first."""
    table = tables.batches.c
    is_stored = (table.kind == batch.kind) & (table.status == "stored") & table.place.is_not(None)
    others = batches.newest(workspace, is_stored & (table.details["duplicates"].as_integer() > 0))
    kin, own = (
        {member.id for member in batches.family(workspace, batch)},
        partitions.of_batch(workspace, batch.id),
    )
    return [other for other in others if other.id not in kin and _may_repeat(workspace, other, batch, own)]


def _may_repeat(workspace: Workspace, other: Batch, batch: Batch, own: Sequence[Partition]) -> bool:
    if other.overlaps is not None:
        return batch.id in other.overlaps
    # Before overlaps were recorded, only the times tell.
    theirs, window = partitions.of_batch(workspace, other.id), workspace.config.source.duplicate_window
    gaps = (max(a.first_time - b.last_time, b.first_time - a.last_time) for a in own for b in theirs)
    is_near = not other.rows or any(gap <= window for gap in gaps)
    return bool(workspace.config.columns.id) and other.created >= batch.created and is_near


def _incomplete(workspace: Workspace) -> list[Batch]:
    """Oldest first."""
    table = tables.batches.c
    is_incomplete = table.details["incomplete"].as_boolean() == sa.true()
    return batches.newest(workspace, (table.status == "stored") & is_incomplete)[::-1]
