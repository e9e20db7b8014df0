"""What the ledger remembers of the join: how far it has come, and what it made of each partition."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal, Self

import sqlalchemy as sa

from clickgate.config.values import Duration, Frozen
from clickgate.labels.scope import Scope
from clickgate.logs import partitions
from clickgate.logs.partitions import CLICKED, IMPRESSIONS
from clickgate.logs.two_streams import SERVED
from clickgate.storage import tables
from clickgate.storage.ledger import put_record

Gap = Literal["no clicks", "only clicks"]
_FOLDERS = {(IMPRESSIONS, CLICKED): "join", (SERVED, CLICKED): "join/served"}
"""Where the records of each scope lie, by its kind of impressions and its event."""
_KEYS_AT_ONCE = 500


class Counts(Frozen):
    """Of one partition of either stream, or of them all."""

    impressions: int = 0
    """Those that were shown."""
    stored: int = 0
    """Impressions that have their label and are in the log."""
    stored_clicks: int = 0
    duplicates: int = 0
    """Impressions that the log already held, from a labelled file or from served traffic."""
    clicks: int = 0
    """Every click that was delivered in a file."""
    in_time: int = 0
    late: int = 0
    repeated: int = 0
    by_service: int = 0
    """Those of the last three that came through the service."""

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
    gap: Gap | None = None
    """What is missing, if some of those slots lie in a gap and not merely beside one."""
    score: float | None = None
    """The mean score of the impressions, if they were served."""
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
    shown: str = "reported"
    clicks_until: datetime | None = None
    """The time of the newest click that is in a file or `heard`."""
    heard: datetime | None = None
    """The time of the newest event that came through the service for one of these impressions."""
    totals: Counts = Counts()
    corrected: int = 0
    waiting: dict[str, Waiting] = {}
    """By the partition's path."""


def is_in_use(scope: Scope) -> bool:
    """Whether it has impressions, or had some that may just have been removed."""
    return bool(partitions.last(scope.workspace, scope.kind) or load(scope).position.impressions) or (
        scope.workspace.config.clicks.separate and not scope.is_served
    )


def load(scope: Scope) -> State:
    return scope.workspace.ledger.record(f"{_folder(scope)}/state", State) or State(wait=scope.event.wait)


def parts(scope: Scope, paths: Iterable[str]) -> dict[str, Part]:
    """Those of `paths` that the join has seen."""
    prefix, table, found = f"{_folder(scope)}/partition/", tables.records.c, dict[str, Part]()
    keys = (prefix + path for path in paths)
    with scope.workspace.ledger.read() as connection:
        while some := list(islice(keys, _KEYS_AT_ONCE)):
            rows = connection.execute(sa.select(table.key, table.value).where(table.key.in_(some)))
            found |= {key.removeprefix(prefix): Part.model_validate(value) for key, value in rows}
    return found


def save(connection: sa.Connection, scope: Scope, state: State, changed: dict[str, Part]) -> None:
    put_record(connection, f"{_folder(scope)}/state", state)
    for path, part in changed.items():
        put_record(connection, f"{_folder(scope)}/partition/{path}", part)


def forget(connection: sa.Connection, kind: str, paths: Collection[str]) -> None:
    """Drop what the joins of that kind of impressions know of these partitions. The totals stay."""
    table = tables.records.c
    for folder in (folder for (own, _), folder in _FOLDERS.items() if own == kind and paths):
        delete = tables.records.delete().where(table.key == sa.bindparam("part"))
        connection.execute(delete, [{"part": f"{folder}/partition/{path}"} for path in paths])
        if stored := connection.scalar(sa.select(table.value).where(table.key == f"{folder}/state")):
            waiting = {path: rows for path, rows in stored["waiting"].items() if path not in paths}
            put_record(connection, f"{folder}/state", State.model_validate(stored | {"waiting": waiting}))


def _folder(scope: Scope) -> str:
    return _FOLDERS[scope.kind, scope.event.name]
