"""Closes windows of served traffic, each exactly once.

A window closes when the click wait after its end has passed. Its shown impressions become training
rows in the same transaction that moves the cursor past it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.config.values import Frozen
from clickgate.feedback import events, traffic, unread
from clickgate.feedback.labels import ClickScale, WindowCounts, label
from clickgate.feedback.traffic import EPOCH, SERVED, Traffic, window_start
from clickgate.feedback.unread import UNREAD
from clickgate.logs import partitions
from clickgate.logs.cells import column
from clickgate.logs.formats.chunks import folded
from clickgate.logs.ingest import store_rows
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of

CURSOR_RECORD = "feedback-cursor"
_WAITING_FOLDER = "feedback/waiting"
_COMMIT_GRACE = timedelta(seconds=2)
"""A partition is stamped a moment before it is committed."""


class Cursor(Frozen):
    format: Literal[1] = 1
    closed_through: datetime = EPOCH
    last_feedback: int = 0
    """Feedback partitions up to this number have been read."""
    waiting: str | None = None
    """A file of the events among them whose window is still open."""


@dataclass(frozen=True)
class DueWindow:
    """A window that is due to close. Consecutive windows without traffic count as one."""

    start: datetime
    end: datetime
    traffic: Traffic
    """Its database also has the tables `shown` and `waiting`."""
    tally: WindowCounts
    last_feedback: int


def cursor(workspace: Workspace) -> Cursor:
    return workspace.ledger.record(CURSOR_RECORD, Cursor) or Cursor()


def next_due(workspace: Workspace, now: datetime, scale: ClickScale = lambda _: 1) -> DueWindow | None:
    """Changes nothing. The caller holds `traffic_lock` from here to `close`."""
    position = cursor(workspace)
    span = _next_span(workspace, position.closed_through, now)
    if span is None:
        return None
    start, end = span
    served = traffic.read(workspace, start, end)
    # Feedback is read as far as the last partition that could hold an event for this window.
    unread = partitions.after(workspace, partitions.FEEDBACK, position.last_feedback)
    deadline = end + workspace.config.clicks.wait
    last = max((p.number for p in unread if p.first_time <= deadline), default=position.last_feedback)
    events.load(served, (p for p in unread if p.number <= last), position.waiting)
    if task_of(workspace.config.log_schema).predicts_clicks:
        tally = label(served, scale, heard_before=last > 0)
    else:
        tally = WindowCounts(served=served.impressions)
    late, orphaned = events.settle(served, start, end)
    tally = tally.model_copy(update={"late_clicks": tally.late_clicks + late, "orphaned_clicks": orphaned})
    return DueWindow(start, end, served, tally, last)


def close(workspace: Workspace, due: DueWindow, also: Callable[[sa.Connection], None]) -> int:
    """Store the window's training rows and say how many were new. `also` joins the transaction."""
    name, database = f"served-{due.end:%Y%m%dT%H%M%S}", due.traffic.database
    waiting = f"{_WAITING_FOLDER}/{name}.parquet" if database.count("waiting") else None
    if waiting:
        database.upload("waiting", workspace, waiting)

    def advance(connection: sa.Connection) -> None:
        moved = Cursor(closed_through=due.end, last_feedback=due.last_feedback, waiting=waiting)
        put_record(connection, CURSOR_RECORD, moved)
        also(connection)

    stored = 0
    if due.tally.shown:
        stored = store_rows(workspace, _training_rows(due.traffic), name, advance)
    else:
        with workspace.ledger.transaction() as connection:
            advance(connection)
    database.close()
    for path in workspace.files.find(_WAITING_FOLDER):
        if path != waiting:
            workspace.files.remove(path)
    return stored


def _next_span(workspace: Workspace, start: datetime, now: datetime) -> tuple[datetime, datetime] | None:
    config = workspace.config
    window = config.monitoring.window
    grace = _COMMIT_GRACE if config.clock == "wall" else timedelta(0)
    latest_end = window_start(now - config.clicks.wait - grace, window)
    if latest_end <= start:
        return None
    first = traffic.first_served(workspace, start)
    busy_from = latest_end if first is None else min(window_start(first, window), latest_end)
    if busy_from > start > EPOCH:
        return start, busy_from
    return (max(busy_from, start), busy_from + window) if busy_from < latest_end else None


def _training_rows(served: Traffic) -> Iterator[pl.DataFrame]:
    """Served traffic is not down-sampled, so every row weighs 1. Unread columns are stored as text."""
    config, schema = served.workspace.config, served.workspace.config.log_schema
    taken = {folded(name) for name in (*dict(schema.log_fields), schema.columns.label)}
    kept = [*{folded(n): n for n in config.serving.log_columns if folded(n) not in taken}.values()]
    for keys in served.database.frames(
        "SELECT _id, _time, _served, _label, _place FROM shown ORDER BY _place"
    ):
        rows = served.with_features(keys, schema, schema.log_fields)
        yield rows.select(
            ID,
            pl.min_horizontal(TIME, SERVED),
            LABEL,
            pl.lit(1, pl.Float32).alias(WEIGHT),
            *(column(field.name) for field in schema.log_fields),
            *unread.unpacked(rows[UNREAD], kept),
        )
