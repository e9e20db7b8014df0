"""The click stream: the files of clicks, but not the service's own feedback."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, TIME
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE
from clickgate.logs.partitions import CLICKED, Partition
from clickgate.logs.streams import spans
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_FROM_A_FILE = tables.partitions.c.batch.is_not(None)
_CLICK_TIME = "click_time"
_NO_CLICKS = pl.DataFrame(schema={ID: pl.String, TIME: TIME_TYPE})


def delivered(workspace: Workspace, condition: sa.ColumnElement[bool]) -> list[Partition]:
    return partitions.where(workspace, partitions.FEEDBACK, _FROM_A_FILE & condition)


def newest_time(workspace: Workspace) -> datetime | None:
    """How far the stream has come. A row that says "shown, not clicked" moves it on too."""
    table = tables.partitions.c
    query = sa.select(table.last_time).where(table.kind == partitions.FEEDBACK, _FROM_A_FILE)
    with workspace.ledger.read() as connection:
        return connection.scalar(query.order_by(table.last_time.desc()).limit(1))


def read(workspace: Workspace, found: Sequence[Partition]) -> pl.DataFrame:
    """The id and time of each click."""
    rows = (partitions.scan(workspace, p).filter(CLICKED).select(ID, TIME).collect() for p in found)
    return pl.concat([_NO_CLICKS, *rows])


class Matcher:
    """Finds the clicks of impressions. Asked in order of time, it reads each partition of clicks once."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._near: dict[str, pl.DataFrame] = {}

    def clicked(self, impressions: Partition) -> pl.DataFrame:
        """For each impression that has any: its id, its `clicks`, and whether the first came `in_time`."""
        workspace, table = self._workspace, tables.partitions.c
        reach = spans.reach(workspace.config)
        since, until = impressions.first_time - reach, impressions.last_time + reach
        self._near = {
            p.path: self._near[p.path] if p.path in self._near else read(workspace, [p])
            for p in delivered(workspace, (table.last_time >= since) & (table.first_time <= until))
        }
        clicks = pl.concat([_NO_CLICKS, *self._near.values()]).rename({TIME: _CLICK_TIME})
        shown = partitions.scan(workspace, impressions).select(ID, TIME).collect()
        # A click that seems to precede its impression counts: the two streams have different clocks.
        delay = pl.col(_CLICK_TIME) - pl.col(TIME)
        return (
            shown.join(clicks, on=ID)
            .filter(delay.abs() <= reach)
            .group_by(ID)
            .agg(clicks=pl.len(), in_time=delay.min() <= workspace.config.clicks.wait)
        )
