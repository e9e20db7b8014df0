"""Logs what was served. A request only queues its rows, and a thread stores them as partitions."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from clickgate.config.schema import SCORE
from clickgate.ingestion.erasure import erasures
from clickgate.labels.served.traffic import RETURNED
from clickgate.serving import metrics
from clickgate.serving.lineup import ServedVersion
from clickgate.serving.worker.logged_rows import LoggedRows, ScoredRequest
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

FLUSH_SECONDS = 1.5
MAX_WAITING_ROWS, MAX_WAITING_BYTES = 500_000, 256 << 20
"""While the store is down or slow, rows beyond these are dropped and counted: serving comes first."""
MAX_COPIED_BYTES = 32 << 20
"""Each logged row holds its request's context. Past this much for a request, the worst-ranked are dropped.

Otherwise a request of a megabyte could become gigabytes for all that read the log, training included.
"""
_PARTITION_BYTES = 32 << 20
_LARGE_REQUEST_BYTES = 2 << 20
_MEASURED_ROWS = 4_096
_CONVERT_SECONDS, _CONVERT_ROWS = 0.1, 500
"""Between flushes the thread looks this often for so many rows, and makes them a frame.

That work holds the interpreter, and requests would wait tens of milliseconds for a whole flush's rows.
"""

logger = logging.getLogger(__name__)


class _UnwrittenFrame(NamedTuple):
    frame: pl.DataFrame
    size: int


class PredictionLog:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._queued: dict[tuple[ServedVersion, bool], LoggedRows] = {}
        """By version, and by whether the requests explored: those have further columns."""
        self._unwritten: list[_UnwrittenFrame] = []
        self._waiting_rows = self._waiting_bytes = 0
        self._erasures, self._erased = 0, erasures.Erased(())
        self._queue_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="prediction-log", daemon=True)
        self._thread.start()

    def add(self, ids: list[str], scored: ScoredRequest, places: Sequence[int] | None = None) -> None:
        """Log the rows at `places`, best first, or all of them. Those that are not logged are counted."""
        places = range(len(ids)) if places is None else places
        if scored.shared_bytes * len(ids) > MAX_COPIED_BYTES:
            kept = max(MAX_COPIED_BYTES // scored.shared_bytes, 1)
            metrics.DROPPED.inc(len(ids) - kept)
            ids, places = ids[:kept], places[:kept]
        with self._queue_lock:
            if self._waiting_rows + len(ids) > MAX_WAITING_ROWS or self._waiting_bytes > MAX_WAITING_BYTES:
                metrics.DROPPED.inc(len(ids))
                return
            if (rows := self._queued.get(key := (scored.served, bool(scored.draw)))) is None:
                rows = self._queued[key] = LoggedRows(scored.served)
            size = rows.add(ids, scored, places)
            self._count_waiting(len(ids), size)
            if size < _LARGE_REQUEST_BYTES and rows.size < _PARTITION_BYTES:
                return
            del self._queued[key]
        # As Python's objects these rows take many times more, and the next large request must find room.
        self._convert(rows)

    def flush(self) -> None:
        """Store what is waiting. What cannot be stored waits for the next flush."""
        with self._flush_lock:
            self._convert_queues(least_rows=0)
            while some := self._next_partition():
                frame = pl.concat(one.frame for one in some)
                kept = self._without_erased(frame)
                if kept.height:
                    partitions.append(self._storage, partitions.PREDICTIONS, kept)
                metrics.ERASED.inc(frame.height - kept.height)
                stored = set(map(id, some))
                with self._queue_lock:
                    self._unwritten = [one for one in self._unwritten if id(one) not in stored]
                    self._count_waiting(-frame.height, -sum(one.size for one in some))

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _count_waiting(self, rows: int, size: int) -> None:
        self._waiting_rows += rows
        self._waiting_bytes += size
        metrics.WAITING.set(self._waiting_rows)

    def _convert_queues(self, least_rows: int) -> None:
        """Make a frame of each queue that has at least so many rows. Hold the flush lock."""
        with self._queue_lock:
            keys = [key for key, rows in self._queued.items() if len(rows) >= least_rows]
            due = [self._queued.pop(key) for key in keys]
        while due:
            self._convert(due.pop(0))

    def _convert(self, rows: LoggedRows) -> None:
        try:
            frame = rows.frame()
            _measure(rows.served, frame)
        except Exception:
            logger.exception("Dropped %d predictions that cannot be logged", len(rows))
            metrics.DROPPED.inc(len(rows))
            with self._queue_lock:
                self._count_waiting(-len(rows), -rows.size)
            return
        with self._queue_lock:
            self._unwritten.append(_UnwrittenFrame(frame, rows.size))

    def _next_partition(self) -> list[_UnwrittenFrame]:
        """Return the next frames to store together. Their schemas are equal, as versions' need not be."""
        some: list[_UnwrittenFrame] = []
        size = 0
        for one in list(self._unwritten):
            if not some or one.frame.schema == some[0].frame.schema:
                if some and (size + one.size) > _PARTITION_BYTES:
                    break
                some.append(one)
                size += one.size
        return some

    def _without_erased(self, frame: pl.DataFrame) -> pl.DataFrame:
        if (count := erasures.count(self._storage.ledger)) != self._erasures:
            self._erased, self._erasures = erasures.erased(self._storage.ledger), count
        return self._erased.without(frame)

    def _keep_flushing(self) -> None:
        closing = False
        while not closing:
            flush_at = time.monotonic() + FLUSH_SECONDS
            while not (closing := self._closing.wait(_CONVERT_SECONDS)) and time.monotonic() < flush_at:
                with self._flush_lock:
                    self._convert_queues(_CONVERT_ROWS)
            try:
                self.flush()
            except Exception as error:
                logger.error("Cannot store %d logged predictions: %s", self._waiting_rows, error)


def _measure(served: ServedVersion, frame: pl.DataFrame) -> None:
    frame = frame.filter(RETURNED) if RETURNED in frame.columns else frame
    metrics.observe_scores(served.name, served.role, frame[SCORE].to_numpy())
    metrics.ROWS.labels(served.name, served.role).inc(frame.height)
    for some in frame.iter_slices(_MEASURED_ROWS):
        for field, count in served.model.unknown_counts(some).items():
            metrics.UNKNOWN.labels(served.name, field).inc(count)
