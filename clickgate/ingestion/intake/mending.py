"""Writes a batch's lost or damaged partitions again from its file.

Each gets the rows, name and number that it had, so nothing that was made from it has to change.
"""

from collections.abc import Iterator

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.ingestion import formats
from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.duplicates.seen_ids import SeenIds
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.intake.writer import arranged, stamped
from clickgate.storage import disposal, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage


class _OtherRowsError(Exception):
    """The file no longer gives exactly the rows that the partitions held."""


class Damage:
    """Tells damaged partitions from whole ones, reading each file once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._whole: dict[tuple[str, str | None], bool] = {}

    def has_hit(self, partition: Partition) -> bool:
        key = partition.file, partition.checksum
        if key not in self._whole:
            self._whole[key] = partitions.is_whole(self._storage.files, partition)
        return not self._whole[key]

    def of(self, batch: Batch) -> list[Partition]:
        return list(filter(self.has_hit, partitions.of_batch(self._storage.ledger, batch.id)))

    def can_ignore(self, batch: Batch, other: Partition) -> bool:
        """A damaged partition need not be read, unless it holds rows that `batch` repeats."""
        return other.batch not in (batch.overlaps or ()) and self.has_hit(other)


def write_again(storage: Storage, config: Config, delivery: Delivery, batch: Batch, damage: Damage) -> bool:
    """Mend the batch. Returns False, with nothing written, if the file no longer gives the same rows."""
    damaged = damage.of(batch)
    if any(partition.kind == partitions.REPLACED for partition in damaged):
        return False
    try:
        for _ in _cut(storage, config, delivery, batch, damage):
            pass
    except _OtherRowsError:
        return False
    cut = _cut(storage, config, delivery, batch, damage)
    written = [partitions.write_file(storage.files, p, arranged(rows)) for p, rows in cut if p in damaged]
    for partition in written:
        storage.files.forget_copy(partition.path)
    with storage.ledger.transaction() as connection:
        # A merged file goes once none of its partitions needs it.
        disposal.schedule(connection, (p.merged_into for p in damaged if p.merged_into), "damaged")
        partitions.relocate(connection, written)
        # The others were derived from these rows, and are made again.
        partitions.remove(connection, [partition for partition in damaged if partition.kind != batch.kind])
    return True


def _cut(
    storage: Storage, config: Config, delivery: Delivery, batch: Batch, damage: Damage
) -> Iterator[tuple[Partition, pl.DataFrame]]:
    """The rows that no whole partition holds, dealt out in the order in which they were first written."""
    own = [p for p in partitions.of_batch(storage.ledger, batch.id) if p.kind == batch.kind]
    seen, wanted = None, own
    if partitions.has_ids(batch.kind):
        seen = SeenIds(storage, config, batch, ignored=lambda other: damage.can_ignore(batch, other))
        wanted = list(filter(damage.has_hit, own))
    if not wanted:
        return
    frames, pending = _unheld(storage, config, delivery, batch, own, seen), pl.DataFrame()
    for partition in wanted:
        while pending.height < partition.rows:
            if (frame := next(frames, None)) is None:
                raise _OtherRowsError
            pending = pl.concat([pending, frame], how="diagonal")
        rows, pending = pending[: partition.rows], pending[partition.rows :]
        rows = rows if TIME in rows.columns else stamped(rows, batch.kind, partition.first_time)
        if (rows[TIME].min(), rows[TIME].max()) != (partition.first_time, partition.last_time):
            raise _OtherRowsError
        yield partition, rows
    if pending.height or any(frame.height for frame in frames):
        raise _OtherRowsError


def _unheld(
    storage: Storage,
    config: Config,
    delivery: Delivery,
    batch: Batch,
    own: list[Partition],
    seen: SeenIds | None,
) -> Iterator[pl.DataFrame]:
    # Which times are plausible depends on the day, so the batch's span stands in for that judgement.
    within = pl.col(TIME).is_between(min(p.first_time for p in own), max(p.last_time for p in own))
    for good in GoodRows(storage, config, formats.reader(delivery), batch, screen_times=False):
        rows = good.filter(within) if TIME in good.columns else good
        new = rows if seen is None else seen.new_rows(rows)
        yield from aggregates.spread(new, config.clicks.negative_rate)
