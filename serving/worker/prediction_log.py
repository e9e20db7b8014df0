"""The record of what was served. Requests only queue; a thread builds and stores the partitions."""

import logging
import threading
from collections.abc import Sequence

import polars as pl

from clickgate.config.schema import SCORE
from clickgate.logs import partitions
from clickgate.serving import metrics
from clickgate.serving.lineup import Served
from clickgate.serving.worker.logged_rows import LoggedRows, Scored
from clickgate.storage.workspace import Workspace

FLUSH_SECONDS = 1.5
MAX_WAITING_ROWS, MAX_UNWRITTEN_BYTES = 500_000, 256 << 20
"""While the store is down or slow, rows beyond these are dropped and counted: serving comes first."""

logger = logging.getLogger(__name__)


class PredictionLog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._queued: dict[Served, LoggedRows] = {}
        self._unwritten: list[pl.DataFrame] = []
        self._waiting_rows = self._unwritten_bytes = 0
        self._queue_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="prediction-log", daemon=True)
        self._thread.start()

    def add(self, ids: list[str], scored: Scored, places: Sequence[int] | None = None) -> None:
        """Log the rows at `places`, or all of them."""
        with self._queue_lock:
            if (
                self._waiting_rows + len(ids) > MAX_WAITING_ROWS
                or self._unwritten_bytes > MAX_UNWRITTEN_BYTES
            ):
                metrics.DROPPED.inc(len(ids))
                return
            self._waiting_rows += len(ids)
            if scored.served not in self._queued:
                self._queued[scored.served] = LoggedRows(scored.served)
            self._queued[scored.served].add(ids, scored, places)

    def flush(self) -> None:
        """Store what is waiting. What cannot be stored waits for the next flush."""
        with self._flush_lock:
            with self._queue_lock:
                queued, self._queued = self._queued, {}
            frames = {served: rows.frame() for served, rows in queued.items()}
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


def _measure(served: Served, frame: pl.DataFrame) -> None:
    metrics.SCORES.labels(served.name, served.role).observe_all(frame[SCORE].to_numpy())
    metrics.ROWS.labels(served.name, served.role).inc(frame.height)
    for field, count in served.model.unknown_counts(frame).items():
        metrics.UNKNOWN.labels(served.name, field).inc(count)
