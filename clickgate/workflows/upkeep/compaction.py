"""Chooses the log's small partitions that `clean` has `storage.merging` move into shared files."""

from collections.abc import Collection, Sequence

from clickgate.config.values import Frozen
from clickgate.storage import merging, partitions, records
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace

MERGED = merging.MERGED
FILES_A_MERGE = 24
"""Nothing is merged until so many small files have gathered."""
_SMALL_ROWS, _FILES_AT_ONCE = 25_000, 500
_RECORD = "compaction"


class _Position(Frozen):
    last_partition: int = 0


def due(workspace: Workspace, going: Collection[str] = ()) -> list[Partition]:
    """The small partitions that have come since the last merge, without those that are `going` away."""
    position = workspace.ledger.record(_RECORD, _Position) or _Position()
    new = partitions.after(workspace.ledger, partitions.LOG, position.last_partition)
    small = [p for p in new if p.rows < _SMALL_ROWS and not p.merged_into and p.path not in going]
    return small if len(small) >= FILES_A_MERGE else []


def compact(workspace: Workspace, small: Sequence[Partition]) -> None:
    """Merge what `due` returned. The caller holds the `ingest` lock."""
    for first in range(0, len(small), _FILES_AT_ONCE):
        merging.merge(workspace.storage, small[first : first + _FILES_AT_ONCE])
    if small:
        with workspace.ledger.transaction(routine=True) as connection:
            records.put(connection, _RECORD, _Position(last_partition=small[-1].number))
