"""What one pass of the join covers: the impressions of one origin, and one named event."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.schema import LABEL
from clickgate.logs import partitions
from clickgate.logs.partitions import CLICKED, IMPRESSIONS, Partition
from clickgate.logs.two_streams import SERVED
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

Span = tuple[datetime, datetime]
_LONGEST = timedelta(days=100_000)
"""It spans every time that can be stored, and a longer one would leave the calendar."""
_CLOCK_ERROR = timedelta(hours=3)


@dataclass(frozen=True)
class Event:
    """Something that may follow an impression."""

    name: str
    """Also the column of feedback that is true where it happened."""
    label: str
    """The column of the log that says whether it happened in time."""
    wait: timedelta


def click(config: Config) -> Event:
    return Event(CLICKED, LABEL, config.clicks.wait)


@dataclass(frozen=True)
class Scope:
    workspace: Workspace
    kind: str
    """That of the impressions' partitions: `IMPRESSIONS` for files, or `SERVED`."""
    event: Event

    @property
    def is_served(self) -> bool:
        return self.kind == SERVED

    @property
    def reach(self) -> timedelta:
        """How long after its impression an event is looked for. One that lies further away is an orphan."""
        return min(max(self.workspace.config.source.duplicate_window, self.event.wait), _LONGEST)

    @property
    def lead(self) -> timedelta:
        """Likewise before it, since clocks differ. Served rows have an event each, so they look less far."""
        return _CLOCK_ERROR if self.is_served else self.reach

    def impressions_in(self, spans: Iterable[Span]) -> dict[str, Partition]:
        """The partitions that reach into these stretches of time, by path."""
        return {
            partition.path: partition
            for since, until in widened(spans, timedelta(0))
            for partition in partitions.stored(self.workspace, self.kind, since=since, until=until)
        }

    def impressions_near(self, events: Iterable[Span]) -> dict[str, Partition]:
        """Those to which events of these times could belong, by their times or by when they were served."""
        spans = widened(events, max(self.reach, self.lead))
        found = self.impressions_in(spans)
        if self.is_served and spans:
            logged = tables.partitions.c.created.between(spans[0][0], spans[-1][1])
            found |= {p.path: p for p in partitions.where(self.workspace, self.kind, logged)}
        return found


def of_files(workspace: Workspace) -> Scope:
    return Scope(workspace, IMPRESSIONS, click(workspace.config))


def of_service(workspace: Workspace) -> Scope:
    return Scope(workspace, SERVED, click(workspace.config))


def every(workspace: Workspace) -> tuple[Scope, ...]:
    return of_files(workspace), of_service(workspace)


def spans_of(found: Iterable[Partition]) -> list[Span]:
    return [(partition.first_time, partition.last_time) for partition in found]


def widened(spans: Iterable[Span], margin: timedelta) -> list[Span]:
    """In order, and with those that then overlap made one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - margin <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last + margin))
        else:
            merged.append((first - margin, last + margin))
    return merged


def overlapping(since: datetime, until: datetime) -> sa.ColumnElement[bool]:
    """The condition that a partition has rows of that time."""
    return (tables.partitions.c.last_time >= since) & (tables.partitions.c.first_time <= until)
