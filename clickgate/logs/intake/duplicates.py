"""Tells rows whose id is already stored, or came earlier in the same batch, from new ones."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.logs import aggregates, batches, partitions
from clickgate.logs.batches import Batch
from clickgate.logs.partitions import CLICKED, Partition
from clickgate.logs.two_streams import UNTIMED
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_LONGEST_WINDOW = timedelta(days=100_000)
"""It spans every time that can be stored, and a longer one would leave the calendar."""
_COMPARED_ROWS = 200
"""Of each chunk's duplicates, and ten times as many in all."""
_Hashes = NDArray[np.uint64]
_Run = tuple[_Hashes, _Hashes, NDArray[np.uint32]]
"""Both halves of each id's hash, sorted by the first, and which batch holds the id."""


class SeenIds:
    """Holds 20 bytes an id, in memory only. A partition is read once a row comes near it in time."""

    def __init__(
        self,
        workspace: Workspace,
        batch: Batch,
        *,
        ignored: Callable[[Partition], bool] = lambda _: False,
        coming: Sequence[Partition] = (),
    ) -> None:
        """`coming` are the rows of files that will be stored before this one."""
        self._workspace, self._batch, self._ignored, self._coming = workspace, batch, ignored, coming
        self._read: set[str] | None = None
        self._holders = {batch.id: 0}
        self._hit: set[int] = set()
        self._runs: list[_Run] = []
        self._partitions: list[Partition] = []
        self._dropped: list[pl.DataFrame] = []
        has_ids = batch.kind != partitions.LOG or batch.place is None or workspace.config.columns.id
        self._family = None if has_ids else _family(workspace, batch)

    @property
    def overlaps(self) -> tuple[str, ...]:
        """The other batches that hold an id which was dropped."""
        return tuple(name for name, number in self._holders.items() if number and number in self._hit)

    def new_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty() or self._family == []:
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
        """Says so if a sample of the dropped rows differ from, or add to, the stored ones with their ids."""
        if not self._dropped:
            return
        workspace, dropped = self._workspace, pl.concat(self._dropped, how="diagonal")
        hit = {self._batch.id, *self.overlaps, None}
        holders = [*written, *(partition for partition in self._partitions if partition.batch in hit)]
        wanted = pl.col(ID).is_in(dropped[ID].implode())
        found = [partitions.scan(workspace, partition).filter(wanted).collect() for partition in holders]
        held = {column.name for stored in found for column in stored if column.count()}
        new = [c.name for c in dropped if c.count() and c.name not in {*held, aggregates.SHOWN}]
        if held and new:
            yield (
                f"the rows that were dropped as duplicates have new columns ({', '.join(new[:10])}), and "
                "these were not filled in. To store them, `remove` this batch and those that hold its ids, "
                "then ingest this file again"
            )
        names = {ID, TIME, *(name for name, _ in workspace.config.log_schema.log_fields)} & held
        names |= set() if aggregates.SHOWN in dropped.columns else {LABEL}
        for stored in found:
            shared = [n for n, kind in stored.schema.items() if n in names and dropped.schema.get(n) == kind]
            pairs = dropped.filter(pl.col(ID).is_in(stored[ID].implode()))
            known = stored[shared].hash_rows().implode()
            for example in pairs.filter(~pairs[shared].hash_rows().is_in(known))[ID].head(1):
                yield (
                    f"rows were dropped as duplicates although equal ids, such as {example[:40]!r}, have "
                    "other contents. If the ids start again in each file, remove columns.id"
                )
                return

    def _keep_some(self, dropped: pl.DataFrame) -> None:
        has_ids = self._batch.kind != partitions.FEEDBACK and self._workspace.config.columns.id
        if has_ids and dropped.height and len(self._dropped) < 10:
            self._dropped.append(dropped.gather_every(dropped.height // _COMPARED_ROWS + 1))

    def _identity(self, columns: list[str]) -> pl.Expr:
        """Feedback may say of one impression that it was shown, and then that it was clicked."""
        if self._batch.kind != partitions.FEEDBACK:
            return pl.col(ID)
        # The join needs every click: the one that is delivered first may be a late repeat.
        time = pl.col(TIME).dt.epoch() if TIME in columns else pl.lit(None)
        if UNTIMED in columns:
            time = pl.when(~pl.col(UNTIMED)).then(time)
        return pl.concat_str(ID, CLICKED, time, separator=" ", ignore_nulls=True)

    def _read_partitions_near(self, rows: pl.DataFrame) -> None:
        workspace, kind = self._workspace, self._batch.kind
        window, near = workspace.config.source.duplicate_window, []
        if self._read is None:
            self._read = set()
            near = self._family or [
                p for p in partitions.of_batch(workspace, self._batch.id) if p.kind == kind
            ]
            if self._family is None and TIME not in rows.columns:
                near = [*near, *self._latest(window), *self._coming]
        if self._family is None and TIME in rows.columns:
            first, last = rows.select(first=pl.col(TIME).min(), last=pl.col(TIME).max()).row(0)
            window = min(window, _LONGEST_WINDOW)
            since, until = first - window, last + window
            coming = (p for p in self._coming if p.last_time >= since and p.first_time <= until)
            near = [*near, *partitions.stored(workspace, kind, since=since, until=until), *coming]
        runs = []
        for partition in near:
            if partition.path not in self._read and not self._ignored(partition):
                self._read.add(partition.path)
                self._partitions.append(partition)
                runs.append(
                    self._run_of(partitions.scan(workspace, partition), partition.batch or self._batch.id)
                )
        if runs:
            self._remember(_merged(runs, "quicksort"))

    def _run_of(self, rows: pl.LazyFrame, batch: str) -> _Run:
        """Not sorted yet."""
        ids = rows.select(self._identity(rows.collect_schema().names())).collect().to_series()
        holders = np.full(len(ids), self._holders.setdefault(batch, len(self._holders)), np.uint32)
        return ids.hash(1).to_numpy(), ids.hash(2).to_numpy(), holders

    def _latest(self, window: timedelta) -> list[Partition]:
        """For rows without a time: the end of the log, and what was delivered shortly before them."""
        workspace, kind, window = self._workspace, self._batch.kind, min(window, _LONGEST_WINDOW)
        last = partitions.last(workspace, kind)
        if last is None:
            return []
        delivered = tables.partitions.c.created >= min(last.created, self._batch.created) - window
        at_the_end = partitions.stored(workspace, kind, since=last.last_time - window)
        return [*at_the_end, *partitions.where(workspace, kind, delivered)]

    def _remember(self, run: _Run) -> None:
        # Merging runs of like size keeps their number, and so the cost of a look-up, logarithmic.
        while self._runs and len(self._runs[-1][0]) <= len(run[0]):
            run = _merged([self._runs.pop(), run], "stable")
        self._runs.append(run)


def _family(workspace: Workspace, batch: Batch) -> list[Partition]:
    """Without ids, a row can repeat only a line of the same file, as it was before or after it grew."""
    members = (batch, *batches.family(workspace, batch))
    return [partition for member in members for partition in partitions.of_batch(workspace, member.id)]


def _merged(runs: list[_Run], kind: Literal["stable", "quicksort"]) -> _Run:
    """The stable sort is faster for runs that are sorted already. It empties `runs`, to save memory."""
    high, low, holders = map(np.concatenate, zip(*runs, strict=True))
    runs.clear()
    order = np.argsort(high, kind=kind)
    return high[order], low[order], holders[order]
