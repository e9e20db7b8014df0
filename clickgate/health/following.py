"""What `follow` says of itself, and how fresh the served model is."""

from datetime import datetime, timedelta

from clickgate.config.values import Frozen
from clickgate.registry import deployments, updates
from clickgate.storage import records
from clickgate.storage.stores import Storage

_RECORD = "following"
_REPORTS_EVERY, _SILENCE = timedelta(seconds=30), timedelta(minutes=2)


class _Report(Frozen):
    time: datetime
    note: str
    problems: tuple[str, ...]


class Following(Frozen):
    """How `follow` and the champion's line of updates stand."""

    is_running: bool
    heard: datetime
    """When `follow` last reported."""
    note: str
    """What it then said of the line."""
    problems: tuple[str, ...]
    """A sentence for each of its jobs that was failing."""
    update: int | None
    """The number of the champion's update that is served, if one is."""
    learned_through: datetime | None
    """The time of the newest row that this update has learned."""

    @property
    def summary(self) -> str:
        served = (
            f"Update {self.update:,} is served, which has learned up to {self.learned_through:%F %T} UTC. "
            if self.update
            else ""
        )
        if not self.is_running:
            return f"{served}The follow loop has not been heard since {self.heard:%F %T} UTC."
        return f"{served}The follow loop is running. {self.note}"


def report(storage: Storage, note: str, problems: list[str]) -> None:
    new, old = (
        _Report(time=storage.now(), note=note, problems=tuple(problems)),
        storage.ledger.record(_RECORD, _Report),
    )
    if not old or (old.note, old.problems) != (note, new.problems) or new.time - old.time >= _REPORTS_EVERY:
        with storage.ledger.transaction(routine=True) as connection:
            records.put(connection, _RECORD, new)


def current(storage: Storage) -> Following | None:
    """None if `follow` has never run in this workspace."""
    if (last := storage.ledger.record(_RECORD, _Report)) is None:
        return None
    champion = deployments.current(storage.ledger).state.champion
    update = updates.line_of(storage.ledger, champion).served if champion else None
    is_running = storage.now() - last.time < _SILENCE
    return Following(
        is_running=is_running,
        heard=last.time,
        note=last.note,
        problems=last.problems if is_running else (),
        update=update.number if update else None,
        learned_through=update.seen_through if update else None,
    )
