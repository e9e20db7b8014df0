"""Takes a stored batch out, and marks the versions that learned from it or were judged on it."""

from clickgate.errors import InputError
from clickgate.ingestion.intake import withdrawing
from clickgate.registry import marks, updates, versions
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace


def remove(workspace: Workspace, batch_id: str, removal: Removal) -> tuple[Batch, list[Batch]]:
    """Return the removed batch, and the batches that now lack rows because their files cannot be found.

    Removing a batch a second time only finishes what a killed run left.
    """
    with workspace.ledger.lock("ingest"):
        batch = batches.get(workspace.ledger, batch_id)
        if batch is None:
            raise InputError(f"There is no batch {batch_id!r}. Take its id from the list of stored batches.")
        if batch.status == "quarantined":
            raise InputError(f"Batch {batch.id} is in quarantine: none of it is stored.")
        if batch.status == "stored":
            batch = withdrawing.take_out(workspace.storage, workspace.config, batch, removal)
        marks.update(workspace.storage)
        for version in versions.kept(workspace.ledger):  # An update keeps no list of what it has learned.
            updates.discard(workspace.storage, version)
        return batch, withdrawing.fill_in(workspace.storage, workspace.config)


def learner_saw(workspace: Workspace, batch: Batch) -> bool:
    """Whether the FTRL learner has learned the batch, and has not forgotten it yet."""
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
