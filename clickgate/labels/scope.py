"""Defines what one pass of the join covers: the impressions of one origin, and one named event."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from clickgate.config import Config
from clickgate.ingestion.stored.two_streams import SERVED
from clickgate.objectives import objectives_of
from clickgate.storage import partitions
from clickgate.storage.partitions import CLICKED, IMPRESSIONS, Partition
from clickgate.storage.stores import Storage

Span = tuple[datetime, datetime]
_LONGEST = timedelta(days=100_000)
"""This spans every time that can be stored, and a longer one would leave the calendar."""
_SERVED_LEAD = timedelta(hours=3)


@dataclass(frozen=True)
class Event:
    """Something that may follow an impression."""

    name: str
    """The event's name, which is also the column of feedback that is true where it happened."""
    label: str
    """The column of the log that says whether it happened in time."""
    wait: timedelta


def click(config: Config) -> Event:
    return Event(CLICKED, objectives_of(config.log_schema).main.column, config.clicks.wait)


@dataclass(frozen=True)
class Scope:
    storage: Storage
    config: Config
    kind: str
    """The kind of the impressions' partitions: `IMPRESSIONS` for files, or `SERVED`."""
    event: Event

    @property
    def is_served(self) -> bool:
        return self.kind == SERVED

    @property
    def reach(self) -> timedelta:
        """How long after its impression an event is looked for. One that lies further away is an orphan."""
        return min(max(self.config.source.duplicate_window, self.event.wait), _LONGEST)

    @property
    def lead(self) -> timedelta:
        """How long before its impression an event is looked for, since clocks differ.

        It is short for served rows, because each of them has an event and there are so many to read.
        """
        return _SERVED_LEAD if self.is_served else self.reach

    def impressions_in(self, spans: Iterable[Span]) -> dict[str, Partition]:
        """The partitions that reach into these stretches of time, by path."""
        return {
            partition.path: partition
            for since, until in widened(spans, timedelta(0))
            for partition in partitions.stored(self.storage.ledger, self.kind, since=since, until=until)
        }

    def impressions_near(self, events: Iterable[Span]) -> dict[str, Partition]:
        """The partitions to which events of these times could belong, by row time or serving time."""
        spans = widened(events, max(self.reach, self.lead))
        found = self.impressions_in(spans)
        if self.is_served and spans:
            logged = partitions.written(
                self.storage.ledger, self.kind, since=spans[0][0], before=spans[-1][1] + timedelta.resolution
            )
            found |= {partition.path: partition for partition in logged}
        return found


def of_files(storage: Storage, config: Config) -> Scope:
    return Scope(storage, config, IMPRESSIONS, click(config))


def of_service(storage: Storage, config: Config) -> Scope:
    return Scope(storage, config, SERVED, click(config))


def every(storage: Storage, config: Config) -> tuple[Scope, ...]:
    return of_files(storage, config), of_service(storage, config)


def spans_of(found: Iterable[Partition]) -> list[Span]:
    return [(partition.first_time, partition.last_time) for partition in found]


def widened(spans: Iterable[Span], margin: timedelta) -> list[Span]:
    """The spans with `margin` added on both sides, in order, and with those that overlap made one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - margin <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last + margin))
        else:
            merged.append((first - margin, last + margin))
    return merged
