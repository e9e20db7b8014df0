"""Stretches of time, and the partitions that reach into them."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from clickgate.config import Config
from clickgate.logs import partitions
from clickgate.logs.partitions import Partition
from clickgate.storage.workspace import Workspace

Span = tuple[datetime, datetime]
_LONGEST = timedelta(days=100_000)
"""It spans every time that can be stored, and a longer one would leave the calendar."""


def reach(config: Config) -> timedelta:
    """How far from its impression a click is looked for. One that lies further away is an orphan."""
    return min(max(config.source.duplicate_window, config.clicks.wait), _LONGEST)


def of(found: Iterable[Partition]) -> list[Span]:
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


def impressions_in(workspace: Workspace, spans: Iterable[Span]) -> dict[str, Partition]:
    """By path."""
    return {
        partition.path: partition
        for since, until in widened(spans, timedelta(0))
        for partition in partitions.stored(workspace, partitions.IMPRESSIONS, since=since, until=until)
    }
