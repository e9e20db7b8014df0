"""Finds the gaps in the events: stretches with far too many impressions for there to be no click.

A file that has not come yet makes one, and so do an outage and clicks whose ids have stopped matching. Served
impressions also have the opposite gap, of nothing but clicks, when the reports of what was shown are missing.
"""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.schema import TIME
from clickgate.labels.state import Counts, Gap

SLOT = timedelta(minutes=5)
SLOT_OF_ROW = pl.col(TIME).dt.epoch("s") // int(SLOT.total_seconds())
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MISSING = 25
"""A stretch without a click is a gap once this many were to be expected in it."""
_CAUTIOUS_RATE = 0.1


def slot_of(time: datetime) -> int:
    return (time - EPOCH) // SLOT


def held_slots(
    slots: Iterable[tuple[int, int, int]], wait: timedelta, so_far: Counts, score: float | None
) -> dict[int, Gap | None]:
    """The slots whose impressions must wait, each with the gap that it lies in, or None if only beside one.

    Each of `slots` is (slot, impressions, clicked). `score` is the impressions' mean, if they were served.
    """
    listed = pl.DataFrame(list(slots), dict.fromkeys(("slot", "rows", "hits"), pl.Int64), orient="row")
    counted = listed.group_by("slot").sum().sort("slot")
    clicks, margin = so_far.stored_clicks, math.ceil(wait / SLOT) + 1
    found: list[tuple[Gap, int, int, int]] = [
        ("no clicks", margin, *span) for span in _silences(counted, so_far.stored, clicks, score)
    ]
    if score is not None:
        unclicked = counted.with_columns(hits=pl.col("rows") - pl.col("hits"))
        spans = _silences(unclicked, so_far.stored, so_far.stored - clicks, 1 - score)
        found += [("only clicks", 1, *span) for span in spans]
    held: dict[int, Gap | None] = {}
    for gap, beside, first, last in found:
        for slot in counted["slot"].filter(counted["slot"].is_between(first - beside, last + beside)):
            held[slot] = gap if first <= slot <= last else held.get(slot)
    return held


def _silences(
    counted: pl.DataFrame, earlier_rows: int, earlier_hits: int, predicted: float | None
) -> Iterator[tuple[int, int]]:
    """The first and last slot of each stretch that lacks too many of the expected hits."""
    rows, hits = int(counted["rows"].sum()), int(counted["hits"].sum())
    if hits < _MISSING:  # Too few to tell the rate of these days.
        rows, hits = rows + earlier_rows, hits + earlier_hits
    silences = (
        counted.with_columns(silence=pl.col("hits").cum_sum())
        .filter(pl.col("hits") == 0)
        .group_by("silence")
        .agg(pl.sum("rows"), first=pl.min("slot"), last=pl.max("slot"))
    )
    for silent, first, last in silences.select("rows", "first", "last").rows():
        rate = hits / max(rows - silent, 1)
        if hits < _MISSING:  # A handful may be only the stragglers of a file that has not come.
            rate = max(rate, _CAUTIOUS_RATE) if predicted is None else predicted
        # While no click at all has matched a file's impressions, everything is a gap.
        if silent * rate >= _MISSING or (not hits and predicted is None):
            yield first, last
