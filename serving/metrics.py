"""The service's Prometheus metrics. Each worker keeps its own in files, in a folder that BentoML makes."""

import os
from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import psutil
from filelock import FileLock
from numpy.typing import NDArray
from prometheus_client import Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

_SCORE_BOUNDS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_SECONDS_BOUNDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_BUCKET_NAMES = (*map(str, _SCORE_BOUNDS), "+Inf")
_BUCKETS, _SUMS, _WAITING = "clickgate_score_counts", "clickgate_score_sums", "clickgate_waiting_log_rows"

LATENCY = Histogram(
    "clickgate_request_seconds", "Time to answer a request", ["route", "status"], buckets=_SECONDS_BOUNDS
)
_SCORE_COUNTS = Counter(_BUCKETS, "Scores in each single bucket", ["version", "role", "bucket"])
_SCORE_SUMS = Gauge(_SUMS, "The sum of the scores", ["version", "role"], multiprocess_mode="sum")
ROWS = Counter("clickgate_rows", "Scored rows returned", ["version", "role"])
UNKNOWN = Counter("clickgate_unknown_values", "Values that the model has not learned", ["version", "field"])
VERSION = Gauge(
    "clickgate_version", "1 while a version is served", ["version", "role"], multiprocess_mode="livemax"
)
LEARNED_THROUGH = Gauge(
    "clickgate_update_learned_through_seconds",
    "The time of the newest row that the served update has learned, or 0",
    multiprocess_mode="livemin",
)
REFUSED = Counter("clickgate_refused_versions", "Attempts to load a version that failed", ["version"])
DEGRADED = Counter("clickgate_degraded_requests", "Requests scored without some of their features")
CACHE = Counter("clickgate_cache_lookups", "Entity look-ups, by `hit` or `miss`", ["result"])
CACHE_HITS, CACHE_MISSES = CACHE.labels("hit"), CACHE.labels("miss")
DROPPED = Counter("clickgate_dropped_log_rows", "Predictions that could not be logged, a shadow's included")
WAITING = Gauge(_WAITING, "Predictions that are yet to be stored", multiprocess_mode="liveall")
ERASED = Counter("clickgate_erased_rows", "Predictions that were not logged, since they hold an erased value")
UNKEPT = Counter("clickgate_unkept_cells", "Cells of unread columns that were too long to be logged")
FEEDBACK = Counter("clickgate_feedback", "Feedback events stored, by `shown` or `clicked`", ["event"])
EVENTS = Counter("clickgate_events", "Events of further objectives stored", ["objective"])
# A series exists from its first use. These are made now, so that a rule can see them stay at zero.
SHOWN, CLICKED = FEEDBACK.labels("shown"), FEEDBACK.labels("clicked")


def observe_scores(version: str, role: str, scores: NDArray[np.float64]) -> None:
    """Count many scores at once. `Histogram.observe` takes them one by one, which would hold requests up."""
    counts = np.bincount(np.searchsorted(_SCORE_BOUNDS, scores), minlength=len(_BUCKET_NAMES))
    for bucket, count in zip(_BUCKET_NAMES, counts.tolist(), strict=True):
        _SCORE_COUNTS.labels(version, role, bucket).inc(count)
    _SCORE_SUMS.labels(version, role).inc(float(scores.sum()))


def of_all_workers() -> bytes:
    """Return the metrics in Prometheus's text format. A dead worker's waiting rows count as dropped."""
    workers = MultiProcessCollector(None)
    with FileLock(f"{os.environ['PROMETHEUS_MULTIPROC_DIR']}/reading.lock"):  # so that they count once
        families = list(workers.collect())
        waiting = (sample for family in families if family.name == _WAITING for sample in family.samples)
        dead = [sample for sample in waiting if not psutil.pid_exists(int(sample.labels["pid"]))]
        for sample in dead:
            mark_process_dead(sample.labels["pid"])
            DROPPED.inc(sample.value)
        return generate_latest(Exposition(workers.collect() if dead else families))


class Exposition:
    """The metrics as `/metrics` shows them: the scores as a histogram, and the waiting rows as one total."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        samples = {family.name: family.samples for family in self._families}
        counts = {(one.name, *sorted(one.labels.items())): one.value for one in samples.get(_BUCKETS, ())}
        scores = HistogramMetricFamily("clickgate_score", "Scores returned", labels=["version", "role"])
        for _, labels, total, *_ in samples.get(_SUMS, ()):
            keys = (
                (f"{_BUCKETS}_total", ("bucket", name), *sorted(labels.items())) for name in _BUCKET_NAMES
            )
            buckets = list(zip(_BUCKET_NAMES, accumulate(counts.get(key, 0) for key in keys), strict=True))
            scores.add_metric([labels["version"], labels["role"]], buckets, total)
        rows = sum(sample.value for sample in samples.get(_WAITING, ()))
        waiting = GaugeMetricFamily(_WAITING, "Predictions that are yet to be stored", rows)
        return [*(f for f in self._families if f.name not in (_BUCKETS, _SUMS, _WAITING)), scores, waiting]
