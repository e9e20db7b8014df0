"""Finds the ids that are stored already, or that came earlier in the same batch."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME
from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.stored.two_streams import UNTIMED
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import CLICKED, Partition
from clickgate.storage.stores import Storage

_LONGEST_WINDOW = timedelta(days=100_000)
"""This window spans every time that can be stored, and a longer one would leave the calendar."""
_COMPARED_ROWS = 200
"""So many of a chunk's duplicates are compared with the rows that were kept, in up to ten chunks."""
_Hashes = NDArray[np.uint64]
_Run = tuple[_Hashes, _Hashes, NDArray[np.uint32]]
"""A run holds both halves of each id's hash, sorted by the first, and the batch that has the id."""


def may_share_lines(
    storage: Storage,
    config: Config,
    batch: Batch,
    offered: Sequence[Partition],
    *,
    ignored: Callable[[Partition], bool] = lambda _: False,
    coming: Sequence[Partition] = (),
) -> list[Partition]:
    """The partitions of other batches with which the `offered` ones of a file have to be compared.

    `coming` are the rows of files that will be stored before this one.
    """
    if not offered or (config.source.keep_copies and not config.columns.id):
        return []
    span = (
        (min(p.first_time for p in offered), max(p.last_time for p in offered))
        if config.columns.time
        else None
    )
    if config.columns.id:
        near, kin = _near(storage.ledger, batch, span, config.source.duplicate_window, coming), {batch.id}
    else:
        # What is appended to a file is no copy of its earlier lines.
        kin = {batch.id, *(member.id for member in batches.family(storage.ledger, batch))}
        near = _near(storage.ledger, batch, span, timedelta(0) if span else _LONGEST_WINDOW, coming)
    others = [partition for partition in near if partition.batch not in kin and not ignored(partition)]
    if not config.columns.id or not others:
        return others

    def hashed_ids(partition: Partition) -> _Hashes:
        return partitions.scan(storage, partition).select(pl.col(ID).hash()).collect().to_series().to_numpy()

    def has_one(partition: Partition) -> bool:
        theirs = np.sort(hashed_ids(partition))
        return bool((ours[np.searchsorted(ours, theirs).clip(max=len(ours) - 1)] == theirs).any())

    ours = np.sort(np.concatenate([hashed_ids(partition) for partition in offered]))
    return list(filter(has_one, others))


def _near(
    ledger: Ledger,
    batch: Batch,
    span: tuple[datetime, datetime] | None,
    window: timedelta,
    coming: Sequence[Partition] = (),
) -> list[Partition]:
    """The partitions within `window` of `span` or, without a span, of the log's end or of the delivery."""
    kind, window = batch.kind, min(window, _LONGEST_WINDOW)
    if span:
        since, until = span[0] - window, span[1] + window
        close = (p for p in coming if p.last_time >= since and p.first_time <= until)
        return [*partitions.stored(ledger, kind, since=since, until=until), *close]
    if (last := partitions.last(ledger, kind)) is None:
        return list(coming)
    written_since, rows_since = min(last.created, batch.created) - window, last.last_time - window
    return [*partitions.recent(ledger, kind, written_since=written_since, rows_since=rows_since), *coming]


class SeenIds:
    """Remembers the ids that a batch must not store again, at 20 bytes of memory each.

    A stored partition's ids are read only once a row comes near it in time.
    """

    def __init__(
        self,
        storage: Storage,
        config: Config,
        batch: Batch,
        *,
        ignored: Callable[[Partition], bool] = lambda _: False,
        own_only: bool = False,
    ) -> None:
        """With `own_only` other batches are not searched, since their rows are compared in full later."""
        self._storage, self._config, self._batch, self._ignored = storage, config, batch, ignored
        self._read: set[str] | None = None
        self._holders = {batch.id: 0}
        self._hit: set[int] = set()
        self._runs: list[_Run] = []
        self._dropped: list[pl.DataFrame] = []
        has_ids = batch.kind != partitions.LOG or batch.place is None or config.columns.id
        self._own_only = own_only or not has_ids
        # Without ids, a row is known by its line in the file, as that was before or after it grew.
        members = (batch,) if has_ids else (batch, *batches.family(storage.ledger, batch))
        own = (
            partition for member in members for partition in partitions.of_batch(storage.ledger, member.id)
        )
        self._own = [partition for partition in own if partition.kind in (batch.kind, partitions.REPLACED)]
        self._are_all_new = not has_ids and not self._own

    @property
    def overlaps(self) -> tuple[str, ...]:
        """The other batches that hold an id which was dropped."""
        return tuple(name for name, number in self._holders.items() if number and number in self._hit)

    def new_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty() or self._are_all_new:
            return rows
        self._read_partitions_near(rows)
        is_first = rows.select(self._identity(rows.columns).is_first_distinct()).to_series()
        self._keep_some(rows.filter(~is_first))
        rows = rows.filter(is_first)
        high, low, own = self._run_of(rows.lazy(), self._batch.id)
        order = np.argsort(high)
        high, low = high[order], low[order]
        seen = np.zeros(rows.height, dtype=bool)
        for known_high, known_low, holders in self._runs:
            places = np.searchsorted(known_high, high).clip(max=len(known_high) - 1)
            found = (known_high[places] == high) & (known_low[places] == low)
            seen[order[found]] = True
            self._hit.update(np.unique(holders[places[found]]).tolist())
        self._remember((high, low, own))
        self._keep_some(rows.filter(seen))
        return rows.filter(~seen)

    def conflicts(self, written: Sequence[Partition]) -> Iterator[str]:
        """Yield a warning if some dropped rows differ from the rows of the same ids that were kept."""
        if not self._dropped:
            return
        dropped = pl.concat(self._dropped, how="diagonal")
        names = {ID, *(name for name, _ in self._config.log_schema.log_fields), TIME}
        names |= set() if aggregates.SHOWN in dropped.columns else {LABEL}
        for partition in written:
            scan = partitions.scan(self._storage, partition)
            stored = scan.filter(pl.col(ID).is_in(dropped[ID].implode())).collect()
            shared = [n for n, kind in stored.schema.items() if n in names and dropped.schema.get(n) == kind]
            pairs = dropped.filter(pl.col(ID).is_in(stored[ID].implode()))
            known = stored[shared].hash_rows().implode()
            for example in pairs.filter(~pairs[shared].hash_rows().is_in(known))[ID].head(1):
                yield (
                    f"rows were dropped as duplicates although equal ids, such as {example[:40]!r}, have "
                    "other contents. If an id can stand for several impressions, remove columns.id"
                )
                return

    def _keep_some(self, dropped: pl.DataFrame) -> None:
        has_ids = not partitions.follows_impressions(self._batch.kind) and self._config.columns.id
        if has_ids and dropped.height and len(self._dropped) < 10:
            self._dropped.append(dropped.gather_every(dropped.height // _COMPARED_ROWS + 1))

    def _identity(self, columns: list[str]) -> pl.Expr:
        """What makes two rows the same. Feedback may say of one id that it was shown, and then clicked."""
        if not partitions.follows_impressions(self._batch.kind):
            return pl.col(ID)
        # The join needs every click: the one that is delivered first may be a late repeat.
        time = pl.col(TIME).dt.epoch() if TIME in columns else pl.lit(None)
        if UNTIMED in columns:
            time = pl.when(~pl.col(UNTIMED)).then(time)
        what = CLICKED if self._batch.kind == partitions.FEEDBACK else partitions.VALUE
        return pl.concat_str(ID, what, time, separator=" ", ignore_nulls=True)

    def _read_partitions_near(self, rows: pl.DataFrame) -> None:
        is_first = self._read is None
        near, self._read = self._own if is_first else [], self._read or set()
        if not self._own_only and (is_first or TIME in rows.columns):
            span = rows.select(pl.min(TIME), last=pl.max(TIME)).row(0) if TIME in rows.columns else None
            window = self._config.source.duplicate_window
            near = [*near, *_near(self._storage.ledger, self._batch, span, window)]
        runs = []
        for partition in near:
            if partition.path not in self._read and not self._ignored(partition):
                self._read.add(partition.path)
                holder = partition.batch or self._batch.id
                runs.append(self._run_of(partitions.scan(self._storage, partition), holder))
        if runs:
            self._remember(_merged(runs, "quicksort"))

    def _run_of(self, rows: pl.LazyFrame, batch: str) -> _Run:
        """The hashes of these rows' ids, not sorted yet."""
        ids = rows.select(self._identity(rows.collect_schema().names())).collect().to_series()
        holders = np.full(len(ids), self._holders.setdefault(batch, len(self._holders)), np.uint32)
        return ids.hash(1).to_numpy(), ids.hash(2).to_numpy(), holders

    def _remember(self, run: _Run) -> None:
        # Merging runs of like size keeps their number, and so the cost of a look-up, logarithmic.
        while self._runs and len(self._runs[-1][0]) <= len(run[0]):
            run = _merged([self._runs.pop(), run], "stable")
        self._runs.append(run)


def _merged(runs: list[_Run], kind: Literal["stable", "quicksort"]) -> _Run:
    """Merge and empty `runs`, to save memory. The stable sort is faster for runs that are sorted already."""
    high, low, holders = map(np.concatenate, zip(*runs, strict=True))
    runs.clear()
    order = np.argsort(high, kind=kind)
    return high[order], low[order], holders[order]
