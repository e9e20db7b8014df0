"""Takes a stored batch out, and works out what has already learned from it."""

from collections.abc import Sequence

from clickgate.errors import InputError
from clickgate.ingest.intake import withdrawing
from clickgate.registry import versions
from clickgate.registry.versions import Version
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace


def remove(workspace: Workspace, batch_id: str, removal: Removal) -> tuple[Batch, list[Batch]]:
    """The batch, and the others that lack rows now because their files cannot be found.

    Removing a batch a second time only finishes what a killed run left.
    """
    with workspace.ledger.lock("ingest"):
        batch = batches.get(workspace.ledger, batch_id)
        if batch is None:
            raise InputError(f"There is no batch {batch_id!r}; `clickgate batches` lists them.")
        if batch.status == "quarantined":
            raise InputError(f"Batch {batch.id} is in quarantine: none of it is stored.")
        if batch.status == "stored":
            batch = withdrawing.take_out(workspace.storage, workspace.config, batch, removal)
        return batch, withdrawing.fill_in(workspace.storage, workspace.config)


def versions_that_saw(workspace: Workspace, batch: Batch) -> list[str]:
    taken = _taken_out(workspace, batch)
    return [
        version.name for version in versions.every(workspace.ledger) if _saw(workspace, version, batch, taken)
    ]


def learner_saw(workspace: Workspace, batch: Batch) -> bool:
    from clickgate.training.ftrl import learner

    online = learner.current(workspace.ledger)
    if online is None:
        return False
    if batch.kind in map(partitions.side_table, online.log_schema.entities):
        return learner.has_learned_removed_rows(workspace.ledger, online)
    return not {p.path for p in _taken_out(workspace, batch)}.isdisjoint(online.consumed)


def _taken_out(workspace: Workspace, batch: Batch) -> list[Partition]:
    gone = partitions.removed(workspace.ledger, partitions.LOG)
    if batch.kind != partitions.FEEDBACK:
        return [partition for partition in gone if partition.batch == batch.id]
    # Clicks reach a model only through the rows that they labelled, which the join has now replaced.
    clicks = [p for p in partitions.removed(workspace.ledger, batch.kind) if p.batch == batch.id]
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
    if learned := set(versions.whole_manifest(workspace.files, version).lineage.partitions):
        return any(partition.path in learned for partition in taken)
    # The list went with its files, so the times must tell.
    first, last = manifest.lineage.first_time, manifest.seen_through
    return was_stored and any(p.last_time >= first and p.first_time <= last for p in taken)
