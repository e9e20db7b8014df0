"""Compaction: moves the rows of many small partitions into a few large files.

The large file is written first. One transaction then makes it count and lists the old files as disposable,
so a kill at any moment leaves every row counted once. What happens to the partitions depends on their kind:

- Those of the log keep their path, number and batch, because data sets and models refer to them by these.
  They only come to share a file (`merge`).
- Those that the service writes every few seconds would swell the ledger, and nothing refers to them one by
  one. So they become one partition (`merge_traffic`).
"""

import hashlib
import io
import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal

import polars as pl

from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.storage import disposal, extents, partitions, records
from clickgate.storage.frame_size import bytes_in_memory
from clickgate.storage.partitions import FEEDBACK, LOGGED, PREDICTIONS, Partition
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

FULL_ROWS, FULL_BYTES = 250_000, 128 << 20
"""A merged file grows until it has this many rows, or until they take this much memory."""
MERGED, _TRAFFIC_MERGED = "merged into a larger file", "traffic merged into a larger file"
"""Why an old file is disposable."""
_COMPRESSION = 8
"""Rows are assumed to take this many times the size of their file in memory."""
_ROW_GROUP = 16_384
_GRACE = timedelta(minutes=10)
"""The log's old files are kept this long, for any command that is reading them."""
_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)

_Group = dict[Partition, pl.DataFrame]
_Change = Callable[[Partition, pl.DataFrame], pl.DataFrame]


class _Progress(Frozen):
    format: Literal[1] = 1
    through: int = 0
    """The days of the partitions up to this number have been merged."""


def merge(
    storage: Storage,
    small: Sequence[Partition],
    change: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
) -> None:
    """Move partitions into shared files. `change` may take columns out of each partition, but no rows."""
    for group in _groups(storage, small, lambda _, rows: change(rows)):
        _share_a_file(storage, group)


def repack(storage: Storage, gone: Iterable[Partition] | None = None) -> None:
    """Rewrite the shared files that still hold rows of removed partitions, so that those leave the disk.

    With `gone`, only the files of those partitions are looked at.
    """
    suspects = partitions.every(storage.ledger) if gone is None else gone
    for file in {partition.merged_into for partition in suspects if partition.merged_into}:
        staying, on_disk = partitions.sharing(storage.ledger, file), 0
        with suppress(FileNotFoundError, pl.exceptions.PolarsError):  # A damaged file waits to be mended.
            rows = pl.scan_parquet(storage.files.local(file), glob=False, hive_partitioning=False)
            on_disk = rows.select(pl.len()).collect().item()
        if on_disk > sum(partition.rows for partition in staying):
            merge(storage, staying)


def traffic_unmerged(storage: Storage) -> AbstractContextManager[None]:
    """Keep `merge_traffic` from replacing what the block lists and reads. Take no other lock in it."""
    return storage.ledger.lock("small files")


def merge_traffic(storage: Storage, *, joined_through: int) -> None:
    """Merge the service's predictions and feedback into a few partitions for each day that has new ones.

    The join has read the feedback up to the partition numbered `joined_through`. Read and unread feedback
    stay apart, and a merged partition takes the number of its last source, so it stays on its side.
    The caller holds the `ingest` lock, and keeps readers of the prediction log away.
    """
    for kind in (PREDICTIONS, FEEDBACK, partitions.LIVE_CLICKS, *partitions.event_kinds(storage.ledger)):
        record, border = f"compaction/{kind}", joined_through if kind == FEEDBACK else 0
        through = (storage.ledger.record(record, _Progress) or _Progress()).through
        if not (days := extents.last_number_by_day(storage.ledger, kind, after=through)):
            continue
        for start in (_EPOCH + day * _DAY for day in sorted(days)):
            # A delivered file of clicks stays a batch of its own, so that it can be removed.
            small = [
                p
                for p in partitions.written(storage.ledger, kind, since=start, before=start + _DAY)
                if p.batch is None and p.rows < FULL_ROWS and (p.size or 0) < FULL_BYTES // _COMPRESSION
            ]
            for side in ([p for p in small if p.number <= border], [p for p in small if p.number > border]):
                for group in _groups(storage, side, _with_logged_time) if len(side) > 1 else ():
                    if len(group) > 1:
                        _become_one(storage, group)
        for why in (disposal.UNFINISHED, _TRAFFIC_MERGED):  # These include what a killed run left.
            disposal.delete_due(storage, why)
        with storage.ledger.transaction() as connection:
            records.put(connection, record, _Progress(through=max(days.values())))


def _groups(storage: Storage, small: Sequence[Partition], change: _Change) -> Iterator[_Group]:
    """The partitions with their rows, in groups that have the same columns and each make one file."""
    is_whole = {p.file: partitions.is_whole(storage.files, p) for p in {p.file: p for p in small}.values()}
    groups: dict[str, _Group] = defaultdict(dict)
    fullness: dict[str, float] = defaultdict(float)
    for partition in small:
        if not is_whole[partition.file]:
            logger.warning(f"Warning: {partition.file} cannot be read, and was not merged.")
            continue
        rows = change(partition, partitions.scan(storage, partition).collect())
        columns = repr((partition.kind, rows.schema))
        groups[columns][partition] = rows
        fullness[columns] += max(rows.height / FULL_ROWS, bytes_in_memory(rows) / FULL_BYTES)
        if fullness[columns] >= 1:
            del fullness[columns]
            yield groups.pop(columns)
    yield from groups.values()


def _share_a_file(storage: Storage, group: _Group) -> None:
    buffer, first = io.BytesIO(), next(iter(group))
    pl.concat(group.values()).write_parquet(buffer, compression_level=1, row_group_size=_ROW_GROUP)
    content = buffer.getvalue()
    checksum = hashlib.sha256(content).hexdigest()
    path = f"partitions/{first.kind}/{first.first_time:%Y-%m-%d}/merged-{checksum[:32]}.parquet"
    disposal.expect(storage.ledger, [path], disposal.UNFINISHED)
    storage.files.write(path, content)
    moved, row = [], 0
    for one in group:
        moved.append(replace(one, merged_into=path, first_row=row, size=len(content), checksum=checksum))
        row += one.rows
    with storage.ledger.transaction() as connection:
        disposal.schedule(connection, (p.file for p in group), MERGED, not_before=storage.now() + _GRACE)
        partitions.relocate(connection, moved)


def _with_logged_time(partition: Partition, rows: pl.DataFrame) -> pl.DataFrame:
    is_prediction = partition.kind == PREDICTIONS
    return rows.with_columns(partitions.logged_at(partition, rows.schema)) if is_prediction else rows


def _become_one(storage: Storage, group: _Group) -> None:
    old, rows = list(group), pl.concat(group.values(), rechunk=True)
    kind, created = old[0].kind, max(partition.created for partition in old)
    # A replayed prediction is looked up by when it was logged, so the first time covers that too.
    first = rows.select(pl.min_horizontal(n for n in (TIME, LOGGED) if n in rows.columns).min()).item()
    last = max(partition.last_time for partition in old)
    path = f"partitions/{kind}/{created:%Y-%m-%d}/merged-{uuid.uuid4().hex}.parquet"
    disposal.expect(storage.ledger, [path], disposal.UNFINISHED)
    merged = Partition(kind, path, rows.height, first, last, created, number=old[-1].number)
    merged = partitions.write_file(storage.files, merged, rows)
    with traffic_unmerged(storage), storage.ledger.transaction() as connection:
        partitions.forget(connection, old, _TRAFFIC_MERGED)
        partitions.commit_merged(connection, merged)
    disposal.delete_due(storage, _TRAFFIC_MERGED)
