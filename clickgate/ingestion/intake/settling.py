"""Compares a batch's newly written rows with the stored ones, and writes again those that stay."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from clickgate.config import Config
from clickgate.ingestion.duplicates.seen_ids import may_share_lines
from clickgate.ingestion.duplicates.superseding import Repeats, Revision
from clickgate.ingestion.files import recognition
from clickgate.ingestion.intake.new_rows import NewRows
from clickgate.ingestion.intake.writer import PartitionWriter
from clickgate.storage import batches
from clickgate.storage.batches import Batch
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage


@dataclass(frozen=True)
class SettledRows:
    """What remains of a batch once the rows that the log holds already have been dealt with."""

    new: NewRows
    written: list[Partition]
    """The partitions that take the place of those that were offered."""
    revision: Revision
    start: datetime | None
    """In a log without times, the time of its first new row."""


def settle(
    storage: Storage,
    config: Config,
    batch: Batch,
    offered: list[Partition],
    lines: int,
    *,
    ignored: Callable[[Partition], bool],
    outgoing: Collection[str],
) -> SettledRows | None:
    """Returns None if the log has none of the `lines` in `offered`. May raise `AmbiguousError`."""
    stored = may_share_lines(storage, config, batch, offered, ignored=ignored)
    if not config.columns.id and (values := recognition.values_of(batch)):
        holders = filter(None, (batches.get(storage.ledger, name) for name in {str(p.batch) for p in stored}))
        apart = {
            other.id for other in holders if recognition.has_other_values(config.log_schema, other, values)
        }
        stored = [partition for partition in stored if partition.batch not in apart]
    if not stored:
        return None
    repeats = Repeats(
        storage,
        config,
        batch,
        offered,
        stored,
        certain=batch.overlaps or (),
        outgoing=outgoing,
        may_refuse=batch.status == "quarantined",
    )
    if not repeats.count:
        return None
    start = None if config.columns.time else min(partition.first_time for partition in offered)
    writer = PartitionWriter(storage, config.columns, batch, start, attempt="without repeats")
    for rows in repeats.kept(retimed=start is not None):
        writer.add(rows)
    new = NewRows(lines - repeats.count + repeats.moved, repeats.overlaps, repeats.replacing)
    return SettledRows(new, writer.finish(), repeats.revise(), start)
