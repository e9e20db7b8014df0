"""The record of what was served. Requests only queue; a thread builds and stores the partitions."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial, reduce
from itertools import accumulate
from operator import iconcat, itemgetter

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import ID, SCORE, TIME, Field
from clickgate.feedback.unread import packed
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE
from clickgate.logs.json_cells import Column
from clickgate.serving import metrics
from clickgate.serving.lineup import Served
from clickgate.serving.lookup.features import Joined
from clickgate.serving.requests.columns import Columns, pick, spread, to_series
from clickgate.storage.workspace import Workspace

FLUSH_SECONDS = 1.5
MAX_WAITING_ROWS, MAX_UNWRITTEN_BYTES = 500_000, 256 << 20
"""While the store is down or slow, rows beyond these are dropped and counted: serving comes first."""
_LONGEST_UNREAD_CELL = 4_096

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Scored:
    """A request's rows as one version scored them."""

    served: Served
    route: str
    unit: str | None
    """What sent the request to the canary or the champion, while there is a canary."""
    scores: NDArray[np.float64]
    times: list[datetime]
    joined: Joined
    unread: Columns
    """The cells that the version does not read, as they were sent."""

    def only(self, rows: list[int]) -> "Scored":
        columns = {name: pick(column, rows) for name, column in self.joined.columns.items()}
        joined = Joined(columns, pick(self.joined.ages, rows), self.joined.degraded)
        unread = {name: pick(column, rows) for name, column in self.unread.items()}
        times = pick(self.times, rows)
        return Scored(self.served, self.route, self.unit, self.scores[rows], times, joined, unread)


class PredictionLog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._queued: dict[Served, list[tuple[list[str], Scored]]] = defaultdict(list)
        self._unwritten: list[pl.DataFrame] = []
        self._waiting_rows = self._unwritten_bytes = 0
        self._queue_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="prediction-log", daemon=True)
        self._thread.start()

    def add(self, ids: list[str], scored: Scored) -> None:
        with self._queue_lock:
            if (
                self._waiting_rows + len(ids) > MAX_WAITING_ROWS
                or self._unwritten_bytes > MAX_UNWRITTEN_BYTES
            ):
                metrics.DROPPED.inc(len(ids))
                return
            self._waiting_rows += len(ids)
            self._queued[scored.served].append((ids, scored))

    def flush(self) -> None:
        """Store what is waiting. What cannot be stored waits for the next flush."""
        with self._flush_lock:
            with self._queue_lock:
                queued, self._queued = self._queued, defaultdict(list)
            frames = {served: _frame(served, *zip(*pairs, strict=True)) for served, pairs in queued.items()}
            self._unwritten += frames.values()
            for served, frame in frames.items():
                _measure(served, frame)
            # Versions may disagree on a column's type, so only like frames share a partition.
            while self._unwritten:
                schema = self._unwritten[0].schema
                alike = pl.concat([frame for frame in self._unwritten if frame.schema == schema])
                partitions.append(self._workspace, partitions.PREDICTIONS, alike)
                self._unwritten = [frame for frame in self._unwritten if frame.schema != schema]
                with self._queue_lock:
                    self._waiting_rows -= alike.height

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_flushing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(FLUSH_SECONDS)
            try:
                self.flush()
            except Exception as error:
                logger.error("Cannot store %d logged predictions: %s", self._waiting_rows, error)
            self._unwritten_bytes = sum(int(frame.estimated_size()) for frame in self._unwritten)


def _frame(served: Served, ids: Sequence[list[str]], requests: Sequence[Scored]) -> pl.DataFrame:
    sizes, joined = list(map(len, ids)), [request.joined for request in requests]
    columns = [each.columns for each in joined]

    def by_row(field: Field, parts: Iterable[Sequence[object]]) -> pl.Series:
        return _by_row(partial(to_series, field), list(parts), sizes)

    return pl.DataFrame(
        [
            by_row(Field(ID, "categorical"), ids),
            _by_row(partial(pl.Series, TIME, dtype=TIME_TYPE), [r.times for r in requests], sizes),
            pl.Series("_version", [served.name] * sum(sizes)),
            pl.Series("_role", [served.role] * sum(sizes)),
            by_row(Field("_route", "categorical"), ([r.route] for r in requests)),
            by_row(Field("_unit", "categorical"), ([r.unit] for r in requests)),
            pl.Series(SCORE, np.concatenate([r.scores for r in requests]), pl.Float64),
            pl.Series("_degraded", np.repeat([each.degraded for each in joined], sizes)),
            by_row(Field("_feature_age", "numeric"), (each.ages for each in joined)).fill_nan(None),
            _unread(requests, sizes),
            *(
                by_row(field, map(itemgetter(field.name), columns))
                for field in served.model.schema.row_fields
            ),
        ]
    )


def _by_row(
    convert: Callable[[Column], pl.Series], parts: Sequence[Sequence[object]], sizes: list[int]
) -> pl.Series:
    """Each request's cells in turn. One that stands for all its rows is converted once, and then repeated."""
    cells = convert(reduce(iconcat, parts, []))
    if (lengths := list(map(len, parts))) == sizes:
        return cells
    return cells.gather(np.repeat(np.arange(len(cells)), np.repeat(np.floor_divide(sizes, lengths), lengths)))


def _unread(requests: Sequence[Scored], sizes: list[int]) -> pl.Series:
    places: list[int] = []
    names: list[str] = []
    texts: list[str | None] = []
    for request, size, end in zip(requests, sizes, accumulate(sizes), strict=True):
        for name, cells in request.unread.items():
            places += range(end - size, end)
            names += [name] * size
            texts += spread(list(map(_as_text, cells)), size)
    return packed(places, names, texts, sum(sizes))


def _as_text(cell: object) -> str | None:
    """A list becomes JSON, which is one of the ways in which logs write it."""
    text = cell if cell is None or isinstance(cell, str) else msgspec.json.encode(cell).decode()
    if text is not None and len(text) > _LONGEST_UNREAD_CELL:
        metrics.UNKEPT.inc()
        return None
    return text


def _measure(served: Served, frame: pl.DataFrame) -> None:
    histogram = metrics.SCORES.labels(served.name, served.role)
    for score in frame[SCORE].to_list():
        histogram.observe(score)
    metrics.ROWS.labels(served.name, served.role).inc(frame.height)
    for field, count in served.model.unknown_counts(frame).items():
        metrics.UNKNOWN.labels(served.name, field).inc(count)
