"""Compares the rows that a file has just written with the stored ones, and writes those again that stay."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from clickgate.logs import batches
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery
from clickgate.logs.intake import recognition
from clickgate.logs.intake.duplicates import may_share_lines
from clickgate.logs.intake.new_rows import NewRows
from clickgate.logs.intake.writer import PartitionWriter
from clickgate.logs.partitions import Partition
from clickgate.logs.repeats.superseding import Repeats, Revision
from clickgate.storage.workspace import Workspace


@dataclass(frozen=True)
class Settled:
    new: NewRows
    written: list[Partition]
    """In place of those that were offered."""
    revision: Revision
    start: datetime | None
    """In a log without times, the time of its first new row."""


def settle(
    workspace: Workspace,
    batch: Batch,
    delivery: Delivery,
    offered: list[Partition],
    lines: int,
    *,
    ignored: Callable[[Partition], bool],
    outgoing: Collection[str],
) -> Settled | None:
    """None if the log has none of the `lines` in `offered`. A new file may raise `AmbiguousError`."""
    stored = may_share_lines(workspace, batch, offered, ignored=ignored)
    if not workspace.config.columns.id and delivery.folder_values:
        holders = filter(None, (batches.get(workspace, name) for name in {str(p.batch) for p in stored}))
        apart = {other.id for other in holders if recognition.has_other_values(workspace, other, delivery)}
        stored = [partition for partition in stored if partition.batch not in apart]
    if not stored:
        return None
    repeats = Repeats(
        workspace,
        batch,
        offered,
        stored,
        certain=batch.overlaps or (),
        outgoing=outgoing if delivery.table else (),
        may_refuse=batch.status == "quarantined",
    )
    if not repeats.count:
        return None
    start = None if workspace.config.columns.time else min(partition.first_time for partition in offered)
    writer = PartitionWriter(workspace, batch, start, attempt="without repeats")
    for rows in repeats.kept(retimed=start is not None):
        writer.add(rows)
    new = NewRows(lines - repeats.count + repeats.moved, repeats.overlaps, repeats.replacing)
    return Settled(new, writer.finish(), repeats.revise(), start)
