"""The service's Prometheus metrics. Each worker keeps its own in files, in a folder that BentoML makes."""

import os
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_SCORE_BOUNDS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_SECONDS_BOUNDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class _ArrayHistogram(Histogram):
    def observe_all(self, values: NDArray[np.float64]) -> None:
        """As `observe` for each of them. One at a time, a flush of the log would hold requests up."""
        counted = 0
        for bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
            bucket.inc((within := int((values <= bound).sum())) - counted)
            counted = within
        self._sum.inc(float(values.sum()))


LATENCY = Histogram(
    "clickgate_request_seconds", "Time to answer a request", ["route", "status"], buckets=_SECONDS_BOUNDS
)
SCORES = _ArrayHistogram("clickgate_score", "Scores returned", ["version", "role"], buckets=_SCORE_BOUNDS)
ROWS = Counter("clickgate_rows", "Scored rows returned", ["version", "role"])
UNKNOWN = Counter("clickgate_unknown_values", "Values that the model has not learned", ["version", "field"])
VERSION = Gauge(
    "clickgate_version", "1 while a version is served", ["version", "role"], multiprocess_mode="livemax"
)
REFUSED = Counter("clickgate_refused_versions", "Attempts to load a version that failed", ["version"])
DEGRADED = Counter("clickgate_degraded_requests", "Requests scored without some of their features")
CACHE = Counter("clickgate_cache_lookups", "Entity look-ups", ["result"])
CACHE_HITS, CACHE_MISSES = CACHE.labels("hit"), CACHE.labels("miss")
DROPPED = Counter("clickgate_dropped_log_rows", "Predictions that were served but could not be logged")
_WAITING_NAME = "clickgate_waiting_log_rows"
WAITING = Gauge(_WAITING_NAME, "Predictions that are yet to be stored", multiprocess_mode="livesum")
ERASED = Counter("clickgate_erased_rows", "Predictions that were not logged, since they hold an erased value")
UNKEPT = Counter("clickgate_unkept_cells", "Cells of unread columns that were too long to be logged")
FEEDBACK = Counter("clickgate_feedback", "Feedback events stored", ["event"])
# A series exists from its first use. These are made now, so that a rule can see them stay at zero.
SHOWN, CLICKED = FEEDBACK.labels("shown"), FEEDBACK.labels("clicked")


def of_all_workers() -> bytes:
    """The metrics in Prometheus's text format."""
    folder = Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])
    _forget_dead_workers(folder)
    registry = CollectorRegistry()
    MultiProcessCollector(registry, str(folder))
    return generate_latest(registry)


def _forget_dead_workers(folder: Path) -> None:
    """Take their gauges away, and count the predictions that they had not stored as dropped."""
    for file in folder.glob("gauge_live*.db"):
        if psutil.pid_exists(int(file.stem.rpartition("_")[2])):
            continue
        try:
            claimed = file.rename(file.with_suffix(".ex"))  # so that only one worker counts it
        except FileNotFoundError:
            continue
        for gauge in MultiProcessCollector.merge([str(claimed)]):
            if gauge.name == _WAITING_NAME:
                DROPPED.inc(sum(sample.value for sample in gauge.samples))
        claimed.unlink()
