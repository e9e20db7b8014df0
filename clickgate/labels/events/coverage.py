"""Finds the stretches of time for which an objective's events have been delivered.

Outside them the absence of an event says nothing. A row is watched until its stretch ends, whether that is
where the events end or where a file is missing, so a missing file never turns conversions into negatives.
"""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from clickgate.config.schema import TIME
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.objectives import Objective
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

Spans = tuple[tuple[datetime, datetime], ...]

_MISSING = 25
"""A silence is a gap once this many events were to be expected in it, going by its impressions."""
_SHORTEST_GAP = 0.01
"""As a share of the wait. Slow events lag behind a burst of impressions, and so short a gap costs little."""
_USUAL_STEPS = 3
"""A gap is longer than this many usual steps between events, which may be stamped by the day."""
_PACE_AFTER_THE_LOG = 0.25
"""Past the log's end its impressions are taken to go on at this share of their pace, so that one event with a
time far ahead does not make every row seem old."""


def covered_spans(storage: Storage, objective: Objective, since: datetime) -> Spans:
    """The stretches without a gap in the events, in order, as far as rows from `since` on need them."""
    kind = partitions.events(objective.name)
    if not (stored := partitions.stored(storage.ledger, kind, since=since)):
        return ()
    before = sorted(p.last_time for p in partitions.ending_before(storage.ledger, kind, since))[-1:]
    events = _times(storage, stored).append(pl.Series(before, dtype=TIME_TYPE)).sort()
    times = events.unique(maintain_order=True)
    moments, log = _seconds(times), partitions.stored(storage.ledger, partitions.LOG, since=times[0])
    is_gap = np.zeros(len(times) - 1, bool)
    if log and len(is_gap):
        shown = _impressions_before(moments, np.sort(_seconds(_times(storage, log))))
        silences, impressions = np.diff(moments), np.diff(shown)
        expected = impressions * len(events) / np.maximum(shown[-1] - shown[0] - impressions, 1)
        shortest = max(
            _SHORTEST_GAP * objective.wait / timedelta(seconds=1), _USUAL_STEPS * np.median(silences)
        )
        is_gap = (expected >= _MISSING) & (silences > shortest)
    breaks = np.flatnonzero(is_gap)
    return tuple(zip(times.gather([0, *(breaks + 1)]), times.gather([*breaks, len(times) - 1]), strict=True))


def _impressions_before(moments: np.ndarray, impressions: np.ndarray) -> np.ndarray:
    pace = _PACE_AFTER_THE_LOG * len(impressions) / max(impressions[-1] - impressions[0], 1)
    return np.searchsorted(impressions, moments) + pace * np.maximum(moments - impressions[-1], 0)


def _times(storage: Storage, stored: list[partitions.Partition]) -> pl.Series:
    return pl.concat(partitions.scan(storage, partition).select(TIME) for partition in stored).collect()[TIME]


def _seconds(times: pl.Series) -> np.ndarray:
    return times.dt.epoch("us").to_numpy() / 1e6
