"""What the ledger remembers of the join: how far it has come, and what it made of each partition."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal, Self

from clickgate.config.values import Duration, Frozen
from clickgate.ingestion.stored.two_streams import SERVED
from clickgate.labels.scope import Scope
from clickgate.storage import partitions, records
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import CLICKED, IMPRESSIONS

Gap = Literal["no clicks", "only clicks"]
_FOLDERS = {(IMPRESSIONS, CLICKED): "join", (SERVED, CLICKED): "join/served"}
"""Where the records of each scope lie, by its kind of impressions and its event."""


class Counts(Frozen):
    """Counts of impressions and clicks, for one partition of either stream or for them all."""

    impressions: int = 0
    """The impressions that were shown."""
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
    """How many of the in-time, late and repeated clicks came through the service."""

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
    """The impressions that have no label yet, by their partition's path."""


def is_in_use(scope: Scope) -> bool:
    """Whether it has impressions, or had some that may just have been removed."""
    return bool(partitions.last(scope.storage.ledger, scope.kind) or load(scope).position.impressions) or (
        scope.config.clicks.separate and not scope.is_served
    )


def load(scope: Scope) -> State:
    return scope.storage.ledger.record(f"{_folder(scope)}/state", State) or State(wait=scope.event.wait)


def parts(scope: Scope, paths: Iterable[str]) -> dict[str, Part]:
    """The records of those partitions at `paths` that the join has seen."""
    prefix = f"{_folder(scope)}/partition/"
    found = records.among(scope.storage.ledger, (prefix + path for path in paths), Part)
    return {key.removeprefix(prefix): part for key, part in found.items()}


def save(connection: Transaction, scope: Scope, state: State, changed: dict[str, Part]) -> None:
    records.put(connection, f"{_folder(scope)}/state", state)
    for path, part in changed.items():
        records.put(connection, f"{_folder(scope)}/partition/{path}", part)


def forget(connection: Transaction, kind: str, paths: Collection[str]) -> None:
    """Drop what the joins of that kind of impressions know of these partitions. The totals stay."""
    for folder in (folder for (own, _), folder in _FOLDERS.items() if own == kind and paths):
        records.delete(connection, (f"{folder}/partition/{path}" for path in paths))
        if stored := records.get(connection, f"{folder}/state", State):
            waiting = {path: rows for path, rows in stored.waiting.items() if path not in paths}
            records.put(connection, f"{folder}/state", stored.model_copy(update={"waiting": waiting}))


def _folder(scope: Scope) -> str:
    return _FOLDERS[scope.kind, scope.event.name]
