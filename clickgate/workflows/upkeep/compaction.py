"""Chooses the small partitions of batches that `clean` has `storage.merging` move into shared files."""

from collections.abc import Collection, Iterator, Sequence

from clickgate.config.values import Frozen
from clickgate.ingestion.stored.two_streams import SERVED
from clickgate.storage import extents, merging, partitions, records
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace

MERGED = merging.MERGED
FILES_A_MERGE = 24
"""Nothing is merged until so many small files have gathered."""
_SMALL_ROWS, _FILES_AT_ONCE = 25_000, 500
_PARTITIONS_A_FILE = 100
_RECORD = "compaction"


class _Position(Frozen):
    last_partition: int = 0


def due(workspace: Workspace, going: Collection[str] = ()) -> list[Partition]:
    """The small partitions that have come since the last merge, without those that are `going` away."""
    position = workspace.ledger.record(_RECORD, _Position) or _Position()
    kinds = (partitions.LOG, partitions.IMPRESSIONS, SERVED, partitions.FEEDBACK)
    new = sorted(
        (p for kind in kinds for p in partitions.after(workspace.ledger, kind, position.last_partition)),
        key=lambda partition: partition.number,
    )
    new = [p for p in new if p.batch or p.kind == partitions.LOG]  # `merge_traffic` has the service's.
    small = [p for p in new if p.rows < _SMALL_ROWS and not p.merged_into and p.path not in going]
    return small if len(small) >= FILES_A_MERGE else []


def _in_small_merged_files(workspace: Workspace, small: Sequence[Partition]) -> Iterator[Partition]:
    """The partitions in the last merged file of each kind, if that has room for many more."""
    for kind in {partition.kind for partition in small}:
        if file := extents.last_merged_file(workspace.ledger, kind):
            sharing = partitions.sharing(workspace.ledger, file)
            if sum(p.rows for p in sharing) < merging.FULL_ROWS // 2 and len(sharing) < _PARTITIONS_A_FILE:
                yield from sharing


def compact(workspace: Workspace, small: Sequence[Partition]) -> None:
    """Merge what `due` returned. The caller holds the `ingest` lock."""
    every = [*_in_small_merged_files(workspace, small), *small]
    for first in range(0, len(every), _FILES_AT_ONCE):
        merging.merge(workspace.storage, every[first : first + _FILES_AT_ONCE])
    if small:
        with workspace.ledger.transaction(routine=True) as connection:
            records.put(connection, _RECORD, _Position(last_partition=small[-1].number))
