"""Takes a stored batch out, and leaves the log as if it had never been delivered."""

import uuid
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from clickgate.config import Config
from clickgate.ingestion import upgrades
from clickgate.ingestion.duplicates.seen_ids import may_share_lines
from clickgate.ingestion.duplicates.superseding import REPLACED_BY, Repeats
from clickgate.ingestion.intake import one_file
from clickgate.ingestion.sources.originals import Sources
from clickgate.storage import batches, merging, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import REPLACED, Partition
from clickgate.storage.stores import Storage

_HOUR = timedelta(hours=1)


def take_out(storage: Storage, config: Config, batch: Batch, removal: Removal) -> Batch:
    """Remove the batch and its rows. The caller holds the `ingest` lock, and calls `fill_in`."""
    own, repeating = partitions.of_batch(storage.ledger, batch.id), _repeating(storage.ledger, config, batch)
    removed = batch.model_copy(update={"status": "removed", "removals": (*batch.removals, removal)})
    live = _live_clicks_near(storage, config, own)
    with storage.ledger.transaction() as connection:
        partitions.remove(connection, [*own, *live])
        batches.record(connection, removed)
        for other in repeating:
            batches.record(connection, other.model_copy(update={"incomplete": True}))
    merging.repack(storage, own)
    return removed


def fill_in(storage: Storage, config: Config) -> list[Batch]:
    """Store the rows that removed batches had replaced, or had held for others.

    Returns the batches that still lack rows, because their files cannot be found.
    """
    owners = {str(partition.batch) for partition in partitions.stored(storage.ledger, REPLACED)}
    known = filter(None, (batches.get(storage.ledger, name) for name in owners))
    for owner in sorted(known, key=lambda batch: batch.order, reverse=True):
        _restore(storage, config, owner)
    sources = Sources(storage, config.source)
    for other in _incomplete(storage.ledger):
        if found := sources.find(other):
            one_file.complete(storage, config, found, other)
    return _incomplete(storage.ledger)


def _live_clicks_near(storage: Storage, config: Config, own: Sequence[Partition]) -> set[Partition]:
    """The live clicks that may have come from these rows. Without them, the log's clicks count when due."""
    kinds, reach = (partitions.LOG, partitions.IMPRESSIONS, partitions.FEEDBACK), config.clicks.wait + _HOUR
    return {
        live
        for rows in own
        if rows.kind in kinds
        for live in partitions.stored(
            storage.ledger, partitions.LIVE_CLICKS, since=rows.first_time, until=rows.last_time + reach
        )
    }


def _restore(storage: Storage, config: Config, batch: Batch) -> None:
    """Offer the log those of a batch's rows again that were set aside for a batch which is gone."""
    due, staying, returning = list[Partition](), list[pl.DataFrame](), list[pl.DataFrame]()
    for partition in (p for p in partitions.of_batch(storage.ledger, batch.id) if p.kind == REPLACED):
        rows = partitions.scan(storage, partition)
        names = rows.select(pl.col(REPLACED_BY).unique()).collect().to_series().to_list()
        if gone := batches.newest(storage.ledger, id=names, status="removed"):
            is_free = pl.col(REPLACED_BY).is_in([other.id for other in gone])
            due.append(partition)
            staying.append(rows.filter(~is_free).collect())
            returning.append(rows.filter(is_free).drop(REPLACED_BY).collect())
    if not due:
        return

    def write(kind: str, frames: Sequence[pl.DataFrame]) -> list[Partition]:
        filled = (rows for rows in frames if rows.height)
        return [
            partitions.write(storage, kind, rows, name=uuid.uuid4().hex, batch=batch.id) for rows in filled
        ]

    offered = write(batch.kind, returning)
    # A third batch may have corrected the corrections meanwhile.
    correcting = batches.with_count(storage.ledger, "replaced")
    later = [other.id for other in correcting if other.order > batch.order]
    repeats = Repeats(
        storage, config, batch, offered, may_share_lines(storage, config, batch, offered), certain=later
    )
    revision = repeats.revise()
    revision.written += write(REPLACED, staying)
    revision.written += write(batch.kind, list(repeats.kept(retimed=False))) if repeats.count else offered
    overlaps = tuple(dict.fromkeys([*(batch.overlaps or ()), *repeats.overlaps]))
    dropped = min(repeats.dropped, batch.rows)
    facts = {"overlaps": overlaps, "rows": batch.rows - dropped, "duplicates": batch.duplicates + dropped}
    with storage.ledger.transaction() as connection:
        partitions.forget(connection, due, "restored")
        revision.commit(connection)
        batches.record(connection, batch.model_copy(update=facts))
    merging.repack(storage, revision.wrong)


def _repeating(ledger: Ledger, config: Config, batch: Batch) -> list[Batch]:
    """The files that had rows dropped because `batch` held them first."""
    with_duplicates = batches.with_count(ledger, "duplicates", kind=batch.kind, status="stored")
    others = [other for other in with_duplicates if other.place is not None]
    kin = {member.id for member in batches.family(ledger, batch)}
    own = partitions.of_batch(ledger, batch.id)
    return [
        other
        for other in others
        if other.id not in {*kin, batch.id} and _may_repeat(ledger, config, other, batch, own)
    ]


def _may_repeat(ledger: Ledger, config: Config, other: Batch, batch: Batch, own: Sequence[Partition]) -> bool:
    if other.overlaps is None:
        return upgrades.may_overlap(ledger, config, other, batch, own)
    return batch.id in other.overlaps


def _incomplete(ledger: Ledger) -> list[Batch]:
    """The batches that must be read again, oldest first."""
    return sorted(batches.incomplete(ledger), key=lambda batch: batch.order)
