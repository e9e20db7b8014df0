"""Moves several partitions into one file.

A merged partition keeps its path, number and batch, so nothing that was made from it has to change. The
merged file is written first, one transaction points the partitions at it, and their old files go later.
"""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

import polars as pl

from clickgate.storage import disposal, partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

MERGED = "merged into a larger file"
_ROW_GROUP = 16_384
_GRACE = timedelta(minutes=10)
"""For a command that is reading the old files."""


def repack(storage: Storage, gone: Iterable[Partition]) -> None:
    """Write anew the files that these partitions shared with others, so that their rows leave the disk."""
    for file in {partition.merged_into for partition in gone if partition.merged_into}:
        merge(storage, partitions.sharing(storage.ledger, file))


def merge(
    storage: Storage,
    group: Sequence[Partition],
    change: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
) -> None:
    """Move partitions to one new file for each set of columns. Damaged ones stay, to be mended.

    `change` may take columns out of each partition, but no rows.
    """
    whole = {p.file: partitions.is_whole(storage.files, p) for p in {p.file: p for p in group}.values()}
    alike: dict[str, dict[Partition, pl.DataFrame]] = {}
    for partition in group:
        if whole[partition.file]:
            rows = change(partitions.scan(storage, partition).collect())
            alike.setdefault(repr(rows.schema), {})[partition] = rows
    for frames in alike.values():
        _write(storage, frames)


def _write(storage: Storage, frames: dict[Partition, pl.DataFrame]) -> None:
    buffer, first = io.BytesIO(), next(iter(frames))
    pl.concat(frames.values()).write_parquet(buffer, compression_level=1, row_group_size=_ROW_GROUP)
    content = buffer.getvalue()
    checksum = hashlib.sha256(content).hexdigest()
    path = f"partitions/{first.kind}/{first.first_time:%Y-%m-%d}/merged-{checksum[:32]}.parquet"
    disposal.expect(storage.ledger, [path], disposal.UNFINISHED)
    storage.files.write(path, content)
    moved, row = [], 0
    for partition in frames:
        moved.append(
            replace(partition, merged_into=path, first_row=row, size=len(content), checksum=checksum)
        )
        row += partition.rows
    with storage.ledger.transaction() as connection:
        disposal.schedule(connection, (p.file for p in frames), MERGED, not_before=storage.now() + _GRACE)
        partitions.relocate(connection, moved)
