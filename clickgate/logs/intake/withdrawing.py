"""Takes a stored batch out, and leaves the log as if it had never been delivered."""

import uuid
from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from clickgate.logs import batches, merging, partitions
from clickgate.logs.batches import Batch, Removal
from clickgate.logs.intake import one_file
from clickgate.logs.intake.duplicates import may_share_lines
from clickgate.logs.intake.sources import Sources
from clickgate.logs.partitions import REPLACED, Partition
from clickgate.logs.repeats.superseding import REPLACED_BY, Repeats
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def take_out(workspace: Workspace, batch: Batch, removal: Removal) -> Batch:
    """The caller holds the `ingest` lock, and then calls `fill_in`."""
    own, repeating = partitions.of_batch(workspace, batch.id), _repeating(workspace, batch)
    removed = batch.model_copy(update={"status": "removed", "removals": (*batch.removals, removal)})
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, own)
        batches.record(connection, removed)
        for other in repeating:
            batches.record(connection, other.model_copy(update={"incomplete": True}))
    merging.repack(workspace, own)
    return removed


def fill_in(workspace: Workspace) -> list[Batch]:
    """Store the rows that removed batches had replaced, or had held for others.

    Returns the batches that still lack rows, because their files cannot be found.
    """
    owners = {str(partition.batch) for partition in partitions.stored(workspace, REPLACED)}
    known = filter(None, (batches.get(workspace, name) for name in owners))
    for owner in sorted(known, key=lambda batch: batch.order, reverse=True):
        _restore(workspace, owner)
    sources = Sources(workspace)
    for other in _incomplete(workspace):
        if found := sources.find(other):
            one_file.complete(workspace, found, other)
    return _incomplete(workspace)


def _restore(workspace: Workspace, batch: Batch) -> None:
    """Offer the log those of a batch's rows again that were set aside for a batch which is gone."""
    table = tables.batches.c
    due, staying, returning = list[Partition](), list[pl.DataFrame](), list[pl.DataFrame]()
    for partition in (p for p in partitions.of_batch(workspace, batch.id) if p.kind == REPLACED):
        rows = partitions.scan(workspace, partition)
        names = rows.select(pl.col(REPLACED_BY).unique()).collect().to_series().to_list()
        if gone := batches.newest(workspace, table.id.in_(names) & (table.status == "removed")):
            is_free = pl.col(REPLACED_BY).is_in([other.id for other in gone])
            due.append(partition)
            staying.append(rows.filter(~is_free).collect())
            returning.append(rows.filter(is_free).drop(REPLACED_BY).collect())
    if not due:
        return

    def write(kind: str, frames: Sequence[pl.DataFrame]) -> list[Partition]:
        filled = (rows for rows in frames if rows.height)
        return [
            partitions.write(workspace, kind, rows, name=uuid.uuid4().hex, batch=batch.id) for rows in filled
        ]

    offered = write(batch.kind, returning)
    # A third batch may have corrected the corrections meanwhile.
    correcting = batches.newest(workspace, table.details["replaced"].as_integer() > 0)
    later = [other.id for other in correcting if other.order > batch.order]
    repeats = Repeats(workspace, batch, offered, may_share_lines(workspace, batch, offered), certain=later)
    revision = repeats.revise()
    revision.written += write(REPLACED, staying)
    revision.written += write(batch.kind, list(repeats.kept(retimed=False))) if repeats.count else offered
    overlaps = tuple(dict.fromkeys([*(batch.overlaps or ()), *repeats.overlaps]))
    dropped = min(repeats.dropped, batch.rows)
    facts = {"overlaps": overlaps, "rows": batch.rows - dropped, "duplicates": batch.duplicates + dropped}
    with workspace.ledger.transaction() as connection:
        partitions.forget(connection, due, "restored")
        revision.commit(connection)
        batches.record(connection, batch.model_copy(update=facts))
    merging.repack(workspace, revision.wrong)


def _repeating(workspace: Workspace, batch: Batch) -> list[Batch]:
    """The files that had rows dropped because `batch` held them first."""
    table = tables.batches.c
    is_stored = (table.kind == batch.kind) & (table.status == "stored") & table.place.is_not(None)
    others = batches.newest(workspace, is_stored & (table.details["duplicates"].as_integer() > 0))
    kin, own = (
        {member.id for member in batches.family(workspace, batch)},
        partitions.of_batch(workspace, batch.id),
    )
    return [
        other
        for other in others
        if other.id not in {*kin, batch.id} and _may_repeat(workspace, other, batch, own)
    ]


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
    found = batches.newest(workspace, (table.status == "stored") & is_incomplete)
    return sorted(found, key=lambda batch: batch.order)
