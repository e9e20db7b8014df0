"""What the ledger remembers of the join: how far it has come, and what it made of each partition."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal, Self

import sqlalchemy as sa

from clickgate.config.values import Duration, Frozen
from clickgate.logs import partitions
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_STATE, _PART = "join/state", "join/partition/"
_KEYS_AT_ONCE = 500


class Counts(Frozen):
    """Of one partition of either stream, or of them all."""

    impressions: int = 0
    stored: int = 0
    """Impressions that have their label and are in the log."""
    stored_clicks: int = 0
    duplicates: int = 0
    """Impressions that the log already held, from a labelled file or from served traffic."""
    clicks: int = 0
    """Every click that was delivered."""
    in_time: int = 0
    late: int = 0
    repeated: int = 0

    @property
    def matched(self) -> int:
        """The clicks that found their impression."""
        return self.in_time + self.late + self.repeated

    def plus(self, others: Iterable["Counts"], sign: int = 1) -> Self:
        sums = self.model_dump()
        for other in others:
            for name, value in other:
                sums[name] += sign * value
        return type(self)(**sums)


class Part(Frozen):
    """What the join made of one partition. One of clicks has only `counts`."""

    counts: Counts = Counts()
    slots: tuple[tuple[int, int, int], ...] = ()
    """For each slot of time that has impressions: its number, how many, and how many were clicked in time."""
    held: tuple[int, ...] = ()
    """The slots whose impressions wait because of a gap in the clicks."""
    complete: bool = False
    """A person has said that all its clicks have been delivered."""


class Waiting(Frozen):
    """The impressions of one partition that have no label yet."""

    batch: str
    rows: int
    last_time: datetime
    in_gaps: int
    gap: tuple[datetime, datetime] | None
    """The times of the first and the last of those that a gap holds back."""


class Position(Frozen):
    """The numbers of the last partitions that the join has dealt with."""

    impressions: int = 0
    clicks: int = 0
    removals: int = 0


class State(Frozen):
    format: Literal[1] = 1
    position: Position = Position()
    wait: Duration = timedelta(0)
    """The `clicks.wait` under which the labels were given."""
    clicks_until: datetime | None = None
    """The time of the newest click."""
    totals: Counts = Counts()
    corrected: int = 0
    waiting: dict[str, Waiting] = {}
    """By the partition's path."""


def has_two_streams(workspace: Workspace) -> bool:
    """`run --clicks` needs no setting, so stored impressions count as well."""
    return workspace.config.clicks.separate or partitions.last(workspace, partitions.IMPRESSIONS) is not None


def load(workspace: Workspace) -> State:
    return workspace.ledger.record(_STATE, State) or State(wait=workspace.config.clicks.wait)


def parts(workspace: Workspace, paths: Iterable[str]) -> dict[str, Part]:
    """Those of `paths` that the join has seen."""
    table, keys, found = tables.records.c, (_PART + path for path in paths), dict[str, Part]()
    with workspace.ledger.read() as connection:
        while some := list(islice(keys, _KEYS_AT_ONCE)):
            rows = connection.execute(sa.select(table.key, table.value).where(table.key.in_(some)))
            found |= {key.removeprefix(_PART): Part.model_validate(value) for key, value in rows}
    return found


def save(connection: sa.Connection, state: State, changed: dict[str, Part]) -> None:
    put_record(connection, _STATE, state)
    for path, part in changed.items():
        put_record(connection, _PART + path, part)


def forget(connection: sa.Connection, paths: Collection[str]) -> None:
    if paths:
        delete = tables.records.delete().where(tables.records.c.key == sa.bindparam("part"))
        connection.execute(delete, [{"part": _PART + path} for path in paths])
