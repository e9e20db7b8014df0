"""The record of what was served. Requests only queue; a thread builds and stores the partitions."""

import logging
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

import numpy as np
import polars as pl

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE
from clickgate.serving import metrics
from clickgate.serving.lineup import Served
from clickgate.serving.requests.columns import Columns, spread, to_frame
from clickgate.storage.workspace import Workspace

FLUSH_SECONDS = 1.5
MAX_WAITING_ROWS = 500_000
"""While the store is down or slow, rows beyond these are dropped and counted: serving comes first."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    """One request's returned rows, as one version scored them."""

    served: Served
    route: str
    ids: list[str]
    times: list[datetime]
    scores: list[float]
    columns: Columns
    feature_ages: list[float | None]
    degraded: bool


class PredictionLog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._entries: list[Entry] = []
        self._unwritten: list[pl.DataFrame] = []
        self._waiting_rows = 0
        self._queue_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="prediction-log", daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        with self._queue_lock:
            if self._waiting_rows + len(entry.ids) > MAX_WAITING_ROWS:
                metrics.DROPPED.inc(len(entry.ids))
                return
            self._waiting_rows += len(entry.ids)
            self._entries.append(entry)

    def flush(self) -> None:
        """Store what is waiting. What cannot be stored waits for the next flush."""
        with self._flush_lock:
            with self._queue_lock:
                entries, self._entries = self._entries, []
            groups = defaultdict(list)
            for entry in entries:
                groups[entry.served].append(entry)
            frames = {served: _frame(served, group) for served, group in groups.items()}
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


def _frame(served: Served, entries: list[Entry]) -> pl.DataFrame:
    sizes = [len(entry.ids) for entry in entries]

    def joined(columns: list[list]) -> list:
        return list(chain.from_iterable(map(spread, columns, sizes)))

    def stamps(columns: list[list[datetime]]) -> pl.Series:
        # A time is slow to convert, and most requests have just one.
        repeats = (size if len(c) == 1 else 1 for c, size in zip(columns, sizes, strict=True) for _ in c)
        given = pl.Series(TIME, list(chain.from_iterable(columns)), TIME_TYPE)
        return given.gather(np.repeat(np.arange(len(given)), list(repeats)))

    schema = served.model.schema
    fields = (*schema.log_fields, *schema.store_fields)
    features = {name: joined([entry.columns[name] for entry in entries]) for name, _ in fields}
    rows = sum(sizes)
    return pl.DataFrame(
        [
            pl.Series(ID, joined([entry.ids for entry in entries]), pl.String),
            stamps([entry.times for entry in entries]),
            pl.Series("_version", [served.name] * rows),
            pl.Series("_role", [served.role] * rows),
            pl.Series("_route", joined([[entry.route] for entry in entries])),
            pl.Series(SCORE, joined([entry.scores for entry in entries]), pl.Float64),
            pl.Series("_degraded", joined([[entry.degraded] for entry in entries])),
            pl.Series("_feature_age", joined([e.feature_ages for e in entries]), pl.Float64).fill_nan(None),
            *to_frame(features, fields, rows),
        ]
    )


def _measure(served: Served, frame: pl.DataFrame) -> None:
    metrics.observe_scores(served.name, served.role, frame[SCORE].to_numpy())
    for field, count in served.model.unknown_counts(frame).items():
        metrics.UNKNOWN.labels(served.name, field).inc(count)
