"""Chooses the log's small files that are to be merged."""

from collections.abc import Collection, Iterator, Sequence

from clickgate.config.values import Frozen
from clickgate.storage import merging, partitions, records
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace

MERGED = merging.MERGED
FILES_A_MERGE = 24
"""Nothing is merged until so many small files have gathered."""
_SMALL_ROWS, _MERGED_ROWS, _MERGED_FILES = 25_000, 250_000, 500
_RECORD = "compaction"


class _Position(Frozen):
    last_partition: int = 0


def due(workspace: Workspace, going: Collection[str] = ()) -> list[Partition]:
    """`going` are the paths that are about to be cleared."""
    position = workspace.ledger.record(_RECORD, _Position) or _Position()
    new = partitions.after(workspace.ledger, partitions.LOG, position.last_partition)
    small = [p for p in new if p.rows < _SMALL_ROWS and not p.merged_into and p.path not in going]
    return small if len(small) >= FILES_A_MERGE else []


def compact(workspace: Workspace, small: Sequence[Partition]) -> None:
    """The caller holds the `ingest` lock."""
    for group in _groups(small):
        merging.merge(workspace.storage, group)
    if small:
        with workspace.ledger.transaction(routine=True) as connection:
            records.put(connection, _RECORD, _Position(last_partition=small[-1].number))


def _groups(small: Sequence[Partition]) -> Iterator[list[Partition]]:
    group, rows = list[Partition](), 0
    for partition in small:
        if rows + partition.rows > _MERGED_ROWS or len(group) == _MERGED_FILES:
            yield group
            group, rows = [], 0
        group.append(partition)
        rows += partition.rows
    yield group
