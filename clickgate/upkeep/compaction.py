"""Merges the log's small files.

A merged partition keeps its path, number and batch, so nothing that was made from it has to change. The
merged file is written first, one transaction points the partitions at it, and the small files go later.
"""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import polars as pl

from clickgate.config.values import Frozen
from clickgate.logs import partitions
from clickgate.logs.partitions import Partition
from clickgate.storage import disposal
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

MERGED = "merged into a larger file"
FILES_A_MERGE = 24
"""Nothing is merged until so many small files have gathered."""
_SMALL_ROWS, _MERGED_ROWS, _MERGED_FILES = 25_000, 250_000, 500
_ROW_GROUP = 16_384
_GRACE = timedelta(minutes=10)
"""For a command that is reading the small files."""
_RECORD = "compaction"


class _Position(Frozen):
    last_partition: int = 0


def due(workspace: Workspace, going: Collection[str] = ()) -> list[Partition]:
    """`going` are the paths that are about to be cleared."""
    position = workspace.ledger.record(_RECORD, _Position) or _Position()
    new = partitions.after(workspace, partitions.LOG, position.last_partition)
    small = [p for p in new if p.rows < _SMALL_ROWS and not p.merged_into and p.path not in going]
    return small if len(small) >= FILES_A_MERGE else []


def compact(workspace: Workspace, small: Sequence[Partition]) -> None:
    """The caller holds the `ingest` lock."""
    for group in _groups(small):
        merge(workspace, group)
    if small:
        with workspace.ledger.transaction(routine=True) as connection:
            put_record(connection, _RECORD, _Position(last_partition=small[-1].number))


def merge(workspace: Workspace, group: Sequence[Partition]) -> None:
    """Move partitions to one new file for each set of columns. Damaged ones stay, to be mended."""
    whole = {p.file: partitions.is_whole(workspace, p) for p in {p.file: p for p in group}.values()}
    alike: dict[str, dict[Partition, pl.DataFrame]] = {}
    for partition in group:
        if whole[partition.file]:
            rows = partitions.scan(workspace, partition).collect()
            alike.setdefault(repr(rows.schema), {})[partition] = rows
    for frames in alike.values():
        _write(workspace, frames)


def _write(workspace: Workspace, frames: dict[Partition, pl.DataFrame]) -> None:
    buffer, first = io.BytesIO(), next(iter(frames))
    pl.concat(frames.values()).write_parquet(buffer, compression_level=1, row_group_size=_ROW_GROUP)
    content = buffer.getvalue()
    checksum = hashlib.sha256(content).hexdigest()
    path = f"partitions/{first.kind}/{first.first_time:%Y-%m-%d}/merged-{checksum[:32]}.parquet"
    disposal.expect(workspace, [path], disposal.UNFINISHED)
    workspace.files.write(path, content)
    moved, row = [], 0
    for partition in frames:
        moved.append(
            replace(partition, merged_into=path, first_row=row, size=len(content), checksum=checksum)
        )
        row += partition.rows
    with workspace.ledger.transaction() as connection:
        disposal.schedule(connection, (p.file for p in frames), MERGED, not_before=workspace.now() + _GRACE)
        partitions.relocate(connection, moved)


def _groups(small: Sequence[Partition]) -> Iterator[list[Partition]]:
    group, rows = list[Partition](), 0
    for partition in small:
        if rows + partition.rows > _MERGED_ROWS or len(group) == _MERGED_FILES:
            yield group
            group, rows = [], 0
        group.append(partition)
        rows += partition.rows
    yield group
