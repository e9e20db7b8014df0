"""What has been delivered or removed since the last join, and which impressions that concerns."""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, TIME
from clickgate.logs import partitions
from clickgate.logs.partitions import FEEDBACK, IMPRESSIONS, LOG, Partition
from clickgate.logs.streams import clicks, spans
from clickgate.logs.streams.state import Position, State
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Changes:
    impressions: list[Partition]
    clicks: list[Partition]
    removed: list[Partition]
    """Of either stream, and of the log."""
    new_wait: bool

    def __bool__(self) -> bool:
        return bool(self.impressions or self.clicks or self.removed or self.new_wait)

    def position(self, connection: sa.Connection, before: Position) -> Position:
        """Asked for in the join's own transaction, so that it lies past the join's own removals."""
        return Position(
            impressions=max((p.number for p in self.impressions), default=before.impressions),
            clicks=max((p.number for p in self.clicks), default=before.clicks),
            removals=connection.scalar(sa.select(sa.func.max(tables.removed_partitions.c.number))) or 0,
        )


def since(workspace: Workspace, state: State) -> Changes:
    position = state.position
    return Changes(
        impressions=partitions.after(workspace, IMPRESSIONS, position.impressions),
        clicks=clicks.delivered(workspace, tables.partitions.c.number > position.clicks),
        removed=[
            partition
            for kind in (IMPRESSIONS, FEEDBACK, LOG)
            for partition in partitions.removed(workspace, kind, position.removals)
        ],
        new_wait=state.wait != workspace.config.clicks.wait,
    )


def concerned(workspace: Workspace, changes: Changes) -> dict[str, Partition]:
    """The partitions of impressions whose clicks have to be looked up, by path."""
    if changes.new_wait:
        return {p.path: p for p in partitions.stored(workspace, IMPRESSIONS)}
    found = {p.path: p for p in changes.impressions}
    found |= spans.impressions_in(
        workspace, spans.widened(spans.of(changes.removed), spans.reach(workspace.config))
    )
    return found | _newly_clicked(workspace, changes.clicks, but=found)


def _newly_clicked(
    workspace: Workspace, new: list[Partition], but: dict[str, Partition]
) -> dict[str, Partition]:
    if not new:
        return {}
    arrived = clicks.read(workspace, new)
    # By the hours that have clicks, since one stray old click would make its file span all the history.
    hours = [(hour, hour + _HOUR) for hour in arrived[TIME].dt.truncate(_HOUR).unique()]
    near = spans.impressions_in(workspace, spans.widened(hours, spans.reach(workspace.config)))
    ids = [
        partitions.scan(workspace, partition).select(ID, path=pl.lit(path))
        for path, partition in near.items()
        if path not in but
    ]
    if not ids:
        return {}
    hit = pl.concat(ids).join(arrived.lazy(), on=ID, how="semi").select("path").unique()
    return {path: near[path] for path in hit.collect(engine="streaming")["path"]}
