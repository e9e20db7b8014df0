"""Gives served impressions their labels, and notices when the labels cannot be trusted."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

import polars as pl

from clickgate.config.values import Frozen
from clickgate.feedback.traffic import Traffic

Fault = Literal["no feedback", "no clicks", "only clicks"]
ClickScale = Callable[[str], float]
"""For a version, the clicks to expect for each unit of served score. A held position moves it from 1."""

_MIN_EXPECTED = 15
"""If this many clicks, or non-clicks, are expected and none comes, the feedback is broken."""
_SILENT_GAPS = 25
"""A stretch without clicks is an outage once it is this many times the usual gap between two."""
_LOWEST_BELIEVABLE_RATE = 0.25
"""The observed click rate is taken to be at least this share of the predicted one."""
_TICKS = 3_600
"""Outages are looked for in this many equal parts of a window."""
_MICROSECOND = timedelta(microseconds=1)


class WindowCounts(Frozen):
    served: int = 0
    shown: int = 0
    clicks: int = 0
    late_clicks: int = 0
    orphaned_clicks: int = 0
    withheld: int = 0
    """Shown impressions left out because of `fault`."""
    fault: Fault | None = None


def label(traffic: Traffic, scale: ClickScale, *, heard_before: bool) -> WindowCounts:
    """From the tables `served` and `events`, make `shown`: the keys whose `_label` can be trusted.

    An impression that nobody reported as shown gets no label. A click proves that it was shown.
    """
    config, database, served = traffic.workspace.config, traffic.database, traffic.impressions
    database.run(
        """
        CREATE TABLE shown AS
        SELECT served.*, epoch_us(first_click) - epoch_us(_served) > $wait AS late,
            (late IS FALSE)::FLOAT AS _label
        FROM served LEFT JOIN (
            SELECT _id, min(_time) FILTER (clicked) AS first_click, true AS reported FROM events GROUP BY _id
        ) USING (_id)
        WHERE _role != 'shadow' AND (reported OR _route = 'predict' AND $all_predicted)
        """,
        wait=config.clicks.wait // _MICROSECOND,
        all_predicted=config.clicks.shown == "predicted",
    )
    ticks = _ticks(traffic, scale)
    shown, clicks, late, expected = ticks["rows", "clicks", "late", "expected"].sum().row(0)
    fault: Fault | None = None
    if not shown:
        fault = "no feedback" if heard_before and served >= config.monitoring.min_rows else None
    elif (expected if clicks == 0 else shown - expected if clicks == shown else 0) >= _MIN_EXPECTED:
        fault, clicks = "only clicks" if clicks else "no clicks", 0
        database.run("DELETE FROM shown")
    else:
        for after, before in _outages(ticks, config.monitoring.window):
            fault = "no clicks"
            silent = "coalesce(_served > $after, true) AND coalesce(_served < $before, true)"
            database.run(f"DELETE FROM shown WHERE {silent}", after=after, before=before)
    kept = database.count("shown")
    return WindowCounts(
        served=served, shown=kept, clicks=clicks, late_clicks=late, withheld=shown - kept, fault=fault
    )


def _ticks(traffic: Traffic, scale: ClickScale) -> pl.DataFrame:
    """The shown impressions, summed over short parts of the window in order of time."""
    versions = [stream.version for stream in traffic.streams if stream.role != "shadow"]
    return traffic.database.frame(
        """
        SELECT count(*) AS rows, count(*) FILTER (_label = 1) AS clicks, count(*) FILTER (late) AS late,
            sum(_score * ($scales::DOUBLE[])[list_position($versions::TEXT[], _version)]) AS expected,
            min(_served) AS first_row, min(_served) FILTER (_label = 1) AS first_click,
            max(_served) AS last_row, max(_served) FILTER (_label = 1) AS last_click
        FROM shown GROUP BY epoch_us(_served) // $tick ORDER BY first_row
        """,
        versions=versions,
        scales=[scale(version) for version in versions],
        tick=traffic.workspace.config.monitoring.window // _MICROSECOND // _TICKS,
    )


def _outages(ticks: pl.DataFrame, window: timedelta) -> list[tuple[datetime | None, datetime | None]]:
    """The clicks, if any, on either side of each stretch in which the click stream must have been down.

    Its impressions would turn real clicks into negatives.
    """
    observed = float(ticks["clicks"].sum()) / max(float(ticks["expected"].sum()), 1e-9)
    rate = min(max(observed, _LOWEST_BELIEVABLE_RATE), 1)
    return (
        ticks.with_columns(pl.col("last_click").forward_fill(), pl.col("first_click").backward_fill())
        .filter(pl.col("clicks") == 0)
        .group_by("last_click", "first_click")
        .agg(expected=pl.sum("expected") * rate, span=pl.max("last_row") - pl.min("first_row"))
        .filter(pl.col("expected") >= _SILENT_GAPS, pl.col("span") >= window / 20)
        .select("last_click", "first_click")
        .rows()
    )
