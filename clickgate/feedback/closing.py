"""Closes windows of served traffic, each exactly once.

A window closes when the click wait after its end has passed. Its shown impressions become training
rows in the same transaction that moves the cursor past it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.config.values import Frozen
from clickgate.feedback import traffic
from clickgate.feedback.labels import CLICKED, Fault, Labels, label
from clickgate.feedback.traffic import EPOCH, ROLE, SERVED, Traffic, window_start
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE, column
from clickgate.logs.ingest import store_rows
from clickgate.logs.partitions import Partition
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of

CURSOR_RECORD = "feedback-cursor"
_WAITING_FOLDER = "feedback/waiting"
_EVENT_TYPES = pl.Schema({ID: pl.String(), TIME: TIME_TYPE, CLICKED: pl.Boolean()})
_COMMIT_GRACE = timedelta(seconds=2)
"""A partition is stamped a moment before it is committed."""
_LATE_HORIZON = timedelta(days=1)


class Cursor(Frozen):
    format: Literal[1] = 1
    closed_through: datetime = EPOCH
    last_feedback: int = 0
    """Feedback partitions up to this number have been read."""
    waiting: str | None = None
    """A file of the events among them whose window is still open."""


class WindowCounts(Frozen):
    served: int = 0
    shown: int = 0
    clicks: int = 0
    late_clicks: int = 0
    orphaned_clicks: int = 0
    withheld: int = 0
    fault: Fault | None = None


@dataclass(frozen=True)
class DueWindow:
    """A window that is due to close. Consecutive windows without traffic count as one."""

    start: datetime
    end: datetime
    traffic: Traffic
    shown: pl.DataFrame
    tally: WindowCounts
    waiting: pl.DataFrame
    last_feedback: int


def cursor(workspace: Workspace) -> Cursor:
    return workspace.ledger.record(CURSOR_RECORD, Cursor) or Cursor()


def next_due(workspace: Workspace, now: datetime) -> DueWindow | None:
    """Changes nothing. The caller holds a lock from here to `close`."""
    position = cursor(workspace)
    span = _next_span(workspace, position.closed_through, now)
    if span is None:
        return None
    start, end = span
    served = traffic.read(workspace, start, end)
    impressions = served.keys.filter(pl.col(ROLE) != "shadow")
    events, last_feedback = _events(workspace, position, end + workspace.config.clicks.wait)
    if not task_of(workspace.config.log_schema).predicts_clicks:
        labels = Labels(impressions.clear().with_columns(pl.lit(None, pl.Float32).alias(LABEL)))
    else:
        labels = label(impressions, events, workspace.config, heard_before=last_feedback > 0)
    waiting, late, orphaned = _settle(workspace, events.join(impressions, on=ID, how="anti"), start, end)
    tally = WindowCounts(
        served=impressions.height,
        shown=labels.shown.height,
        clicks=int(labels.shown[LABEL].sum()),
        late_clicks=labels.late_clicks + late,
        orphaned_clicks=orphaned,
        withheld=labels.withheld,
        fault=labels.fault,
    )
    return DueWindow(start, end, served, labels.shown, tally, waiting, last_feedback)


def close(workspace: Workspace, closing: DueWindow, also: Callable[[sa.Connection], None]) -> int:
    """Store the window's training rows and say how many were new. `also` joins the transaction."""
    name = f"served-{closing.end:%Y%m%dT%H%M%S}"
    waiting = f"{_WAITING_FOLDER}/{name}.parquet" if closing.waiting.height else None
    if waiting:
        workspace.files.write_frame(waiting, closing.waiting)

    def advance(connection: sa.Connection) -> None:
        moved = Cursor(closed_through=closing.end, last_feedback=closing.last_feedback, waiting=waiting)
        put_record(connection, CURSOR_RECORD, moved)
        also(connection)

    stored = 0
    if closing.shown.is_empty():
        with workspace.ledger.transaction() as connection:
            advance(connection)
    else:
        stored = store_rows(workspace, _training_rows(workspace, closing), name, advance)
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


def _events(workspace: Workspace, position: Cursor, deadline: datetime) -> tuple[pl.DataFrame, int]:
    """The events not yet settled, as far as the last partition that could hold one for this window."""
    unread = partitions.after(workspace, partitions.FEEDBACK, position.last_feedback)
    last = max((p.number for p in unread if p.first_time <= deadline), default=position.last_feedback)
    paths = [*filter(None, [position.waiting]), *(p.path for p in unread if p.number <= last)]
    frames = [
        pl.read_parquet(workspace.files.local(path), columns=list(_EVENT_TYPES), glob=False) for path in paths
    ]
    return pl.concat([pl.DataFrame(schema=_EVENT_TYPES), *frames]), last


def _settle(
    workspace: Workspace, events: pl.DataFrame, start: datetime, end: datetime
) -> tuple[pl.DataFrame, int, int]:
    """Of the events that name no impression of this window: those still waiting, late clicks and orphans."""
    window = workspace.config.monitoring.window
    overdue = events.filter(pl.col(TIME) < end).select(ID).unique()
    # A caller's clock may run ahead of ours, so that an event seems older than its impression.
    ahead = [p for p in traffic.logged(workspace, end) if p.created < end + window]
    settled = overdue.join(_among(workspace, overdue, ahead), on=ID, how="anti")
    clicks = settled.join(events.filter(CLICKED), on=ID, how="semi")
    earlier = traffic.logged(workspace, start - window, start)
    recent = tables.partitions.c.created >= start - _LATE_HORIZON
    late = _among(workspace, clicks, [*earlier, *partitions.where(workspace, partitions.LOG, recent)]).height
    return events.join(settled, on=ID, how="anti"), late, clicks.height - late


def _among(workspace: Workspace, ids: pl.DataFrame, stored: list[Partition]) -> pl.DataFrame:
    if ids.is_empty() or not stored:
        return ids.clear()
    wanted = pl.col(ID).is_in(ids[ID].implode())
    return pl.concat(
        partitions.scan(workspace, p).select(ID).filter(wanted).collect() for p in stored
    ).unique()


def _training_rows(workspace: Workspace, closing: DueWindow) -> pl.DataFrame:
    """Served traffic is not down-sampled, so every row weighs 1."""
    schema = workspace.config.log_schema
    return closing.traffic.with_features(closing.shown, schema, schema.log_fields).select(
        ID,
        pl.when(pl.col(TIME) > pl.col(SERVED)).then(SERVED).otherwise(TIME).alias(TIME),
        LABEL,
        pl.lit(1, pl.Float32).alias(WEIGHT),
        *(column(field.name) for field in schema.log_fields),
    )
