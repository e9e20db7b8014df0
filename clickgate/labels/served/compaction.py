"""Merges the many small partitions that the service writes into a few for each day.

A merged file is written first. One transaction then puts it in the place of its sources and lists them as
disposable, so a kill at any moment leaves every row counted once. It takes the number of its last source,
which keeps it among the events that the join has read, or among those that it has not.
"""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.ingest.stored.two_streams import LOGGED
from clickgate.labels import scope, state
from clickgate.labels.gaps import EPOCH
from clickgate.labels.served.traffic import logged_at
from clickgate.storage import disposal, extents, partitions, records
from clickgate.storage.frame_size import bytes_in_memory
from clickgate.storage.partitions import FEEDBACK, PREDICTIONS, Partition
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

FULL_ROWS = 250_000
FULL_BYTES = 128 << 20
"""A merged partition grows until it has this many rows, or takes this much memory."""
_COMPRESSION = 8
"""A file is taken to be full if it would be at this many times its size."""
_MERGING, _MERGED = "an unfinished merge of traffic", "traffic merged into a larger file"
"""Why a file is disposable."""
_DAY = timedelta(days=1)

_Source = tuple[Partition, pl.DataFrame]


class _Progress(Frozen):
    format: Literal[1] = 1
    through: int = 0
    """The days of the partitions up to this number have been merged."""


def compact(storage: Storage, config: Config) -> None:
    """The caller holds `traffic_lock`. Only the days that have gained a partition are looked at."""
    for kind in (PREDICTIONS, FEEDBACK):
        record = f"compaction/{kind}"
        through = (storage.ledger.record(record, _Progress) or _Progress()).through
        days = extents.last_number_by_day(storage.ledger, kind, after=through)
        for number in sorted(days):
            _merge_day(storage, config, kind, number)
        if days:
            with storage.ledger.transaction() as connection:
                records.put(connection, record, _Progress(through=max(days.values())))
    # What a killed run left.
    for unfinished in disposal.due(storage, _MERGING):
        for scratch in storage.files.scratch_of(unfinished.path):
            storage.files.remove(scratch)
    for why in (_MERGING, _MERGED):
        disposal.delete_due(storage, why)


def _merge_day(storage: Storage, config: Config, kind: str, day: int) -> None:
    start = EPOCH + day * _DAY
    # `clean` and the ingest of clicks use these partitions under this lock.
    with storage.ledger.lock("ingest"):
        # A delivered file of clicks stays a batch of its own, so that it can be removed.
        found = [
            p
            for p in partitions.written(storage.ledger, kind, since=start, before=start + _DAY)
            if p.batch is None and p.rows < FULL_ROWS and (p.size or 0) < FULL_BYTES // _COMPRESSION
        ]
        read = state.load(scope.of_service(storage, config)).position.clicks if kind == FEEDBACK else 0
        for side in ([p for p in found if p.number <= read], [p for p in found if p.number > read]):
            for sources in _mergeable(storage, side):
                if len(sources) > 1:
                    _merge(storage, sources)


def _mergeable(storage: Storage, small: Sequence[Partition]) -> Iterator[list[_Source]]:
    """Partitions with their rows, in groups that each fill one file. Versions may log different columns."""
    groups: dict[str, list[_Source]] = defaultdict(list)
    fullness: dict[str, float] = defaultdict(float)
    for partition in small if len(small) > 1 else ():
        try:
            rows = partitions.scan(storage, partition).collect()
        except (ClickgateError, OSError, pl.exceptions.PolarsError) as error:
            logger.warning(f"Warning: {partition.path} cannot be read, and was not merged. {error}")
            continue
        if partition.kind == PREDICTIONS:
            rows = rows.with_columns(logged_at(partition, rows.schema))
        columns = repr(rows.schema)
        groups[columns].append((partition, rows))
        fullness[columns] += max(rows.height / FULL_ROWS, bytes_in_memory(rows) / FULL_BYTES)
        if fullness[columns] >= 1:
            del fullness[columns]
            yield groups.pop(columns)
    yield from groups.values()


def _merge(storage: Storage, sources: Sequence[_Source]) -> None:
    old, rows = (
        [partition for partition, _ in sources],
        pl.concat([rows for _, rows in sources], rechunk=True),
    )
    kind, created = old[0].kind, max(partition.created for partition in old)
    # `traffic.logged` finds a replayed row by when it was logged, so the first time covers that too.
    first = rows.select(
        pl.min_horizontal(name for name in (TIME, LOGGED) if name in rows.columns).min()
    ).item()
    last = max(partition.last_time for partition in old)
    path = f"partitions/{kind}/{created:%Y-%m-%d}/merged-{uuid.uuid4().hex}.parquet"
    disposal.expect(storage.ledger, [path], _MERGING)
    merged = Partition(kind, path, rows.height, first, last, created, number=old[-1].number)
    merged = partitions.write_file(storage.files, merged, rows)
    with storage.ledger.transaction() as connection:
        partitions.forget(connection, old, _MERGED)
        partitions.commit_merged(connection, merged)
    disposal.delete_due(storage, _MERGED)
