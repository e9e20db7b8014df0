"""Reads feedback, and settles the events that name no impression of the window being closed."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain

import polars as pl
import pyarrow.parquet as pq

from clickgate.config.schema import ID, TIME
from clickgate.feedback import traffic
from clickgate.feedback.database import FRAME_ROWS
from clickgate.feedback.traffic import LOGGED, SERVED, Traffic
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE
from clickgate.logs.partitions import Partition
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_TYPES = pl.Schema({ID: pl.String(), TIME: TIME_TYPE, "clicked": pl.Boolean()})
_LATE_HORIZON = timedelta(days=1)


def load(served: Traffic, stored: Iterable[Partition], waiting: str | None = None) -> None:
    """Make the table `events`, from feedback partitions and from the file of those that were waiting."""
    workspace = served.workspace
    earlier = pq.ParquetFile(workspace.files.local(waiting)).iter_batches(FRAME_ROWS) if waiting else ()
    frames = chain(map(pl.DataFrame, earlier), _columns(workspace, stored, _TYPES.names()))
    served.database.create("events", _TYPES, (frame.cast(_TYPES) for frame in frames))


def settle(served: Traffic, start: datetime, end: datetime) -> tuple[int, int]:
    """Make the table `waiting` of the events that a later window may need; count late and orphaned clicks."""
    workspace, database = served.workspace, served.database
    window = workspace.config.monitoring.window

    def strike_from(table: str, ids: Iterable[pl.DataFrame]) -> int:
        if database.count(table):
            database.run_on(ids, f"DELETE FROM {table} WHERE _id IN (SELECT _id FROM frame)")
        return database.count(table)

    database.run("""
        CREATE TABLE waiting AS
        SELECT * FROM events ANTI JOIN (FROM served WHERE _role != 'shadow') USING (_id);
        DROP TABLE events
    """)
    database.run(
        "CREATE TABLE overdue AS"
        " SELECT _id, bool_or(clicked) AS clicked FROM waiting GROUP BY _id HAVING min(_time) < $end",
        end=end,
    )
    # A caller's clock may run ahead of ours, so that an event seems older than its impression.
    soon = [p for p in traffic.logged(workspace, end) if min(p.first_time, p.created) < end + window]
    ahead = (pl.col(SERVED) >= end) & (pl.col(LOGGED) < end + window)
    strike_from("overdue", (keys.filter(ahead).select(ID) for keys in traffic.keys(workspace, soon)))
    oldest = database.frame("SELECT min(_time) FROM waiting").item() or start
    database.run("DELETE FROM waiting WHERE _id IN (SELECT _id FROM overdue)")
    database.run("DELETE FROM overdue WHERE NOT clicked")
    # The clicks of impressions that came in files are counted by their own join.
    in_files = partitions.stored(workspace, partitions.IMPRESSIONS, since=oldest - _LATE_HORIZON, until=end)
    strike_from("overdue", _columns(workspace, in_files, [ID]))

    recent = partitions.where(workspace, partitions.LOG, tables.partitions.c.created >= start - _LATE_HORIZON)
    known = [*traffic.logged(workspace, start - window, start), *recent]
    clicks = database.count("overdue")
    orphaned = strike_from("overdue", _columns(workspace, known, [ID]))
    return clicks - orphaned, orphaned


def _columns(workspace: Workspace, stored: Iterable[Partition], names: list[str]) -> Iterator[pl.DataFrame]:
    return (partitions.scan(workspace, partition).select(names).collect() for partition in stored)
