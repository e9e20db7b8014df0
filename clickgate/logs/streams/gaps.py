"""Finds the gaps in the click stream: stretches with far too many impressions for there to be no click.

A file that has not come yet makes one, and so do an outage and clicks whose ids have stopped matching.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.schema import TIME
from clickgate.logs.streams.state import Counts

SLOT = timedelta(minutes=5)
SLOT_OF_ROW = pl.col(TIME).dt.epoch("s") // int(SLOT.total_seconds())
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MISSING_CLICKS = 25
"""A stretch without a click is a gap once this many were to be expected in it."""
_CAUTIOUS_RATE = 0.1


def slot_of(time: datetime) -> int:
    return (time - _EPOCH) // SLOT


def held_slots(slots: Iterable[tuple[int, int, int]], wait: timedelta, so_far: Counts) -> set[int]:
    """The slots of which some click could lie in a gap. Each of `slots` is (slot, impressions, clicked)."""
    listed = pl.DataFrame(list(slots), dict.fromkeys(("slot", "rows", "clicks"), pl.Int64), orient="row")
    counted = listed.group_by("slot").sum().sort("slot")
    rows, clicks = int(counted["rows"].sum()), int(counted["clicks"].sum())
    if clicks < _MISSING_CLICKS:  # Too few to tell the click rate of these days.
        rows, clicks = rows + so_far.stored, clicks + so_far.stored_clicks
    silences = (
        counted.with_columns(silence=pl.col("clicks").cum_sum())
        .filter(pl.col("clicks") == 0)
        .group_by("silence")
        .agg(pl.sum("rows"), first=pl.min("slot"), last=pl.max("slot"))
    )
    margin, held = math.ceil(wait / SLOT) + 1, set[int]()
    for silent, first, last in silences.select("rows", "first", "last").rows():
        # While no click at all has matched, everything is a gap.
        if not clicks or silent * _click_rate(clicks, rows - silent) >= _MISSING_CLICKS:
            held.update(counted["slot"].filter(counted["slot"].is_between(first - margin, last + margin)))
    return held


def _click_rate(clicks: int, rows: int) -> float:
    """A handful of clicks may be only the stragglers of a file that has not come."""
    return clicks / rows if clicks >= _MISSING_CLICKS else max(clicks / rows, _CAUTIOUS_RATE)
