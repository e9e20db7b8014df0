"""Finds what has been delivered or removed since the last join, and which impressions that concerns."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.schema import ID, TIME
from clickgate.labels.matching import events_in
from clickgate.labels.scope import Scope, spans_of
from clickgate.labels.state import Position, State
from clickgate.storage import extents, partitions
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import FEEDBACK, LOG, Partition

_HOUR = timedelta(hours=1)
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)
"""Looking around a later time could leave the calendar."""


@dataclass(frozen=True)
class Changes:
    """The partitions and settings that are new to the join."""

    impressions: list[Partition]
    events: list[Partition]
    removed: list[Partition]
    """The removed partitions of impressions, of events and of the log."""
    new_wait: bool
    new_shown: bool
    """`clicks.shown` has changed."""

    def __bool__(self) -> bool:
        return bool(self.impressions or self.events or self.removed or self.new_wait or self.new_shown)

    @property
    def by_a_person(self) -> bool:
        """Whether a file or a setting has changed, rather than only what the service and the join write."""
        delivered = any(partition.batch for partition in (*self.impressions, *self.events))
        return delivered or self.new_wait or any(partition.kind != LOG for partition in self.removed)

    def position(self, connection: Transaction, before: Position) -> Position:
        """The position after these changes. Ask in the join's transaction, to pass its own removals."""
        return Position(
            impressions=max((p.number for p in self.impressions), default=before.impressions),
            clicks=max((p.number for p in self.events), default=before.clicks),
            removals=extents.last_removal(connection),
        )


def since(scope: Scope, state: State) -> Changes:
    ledger, position = scope.storage.ledger, state.position
    kinds = (scope.kind, FEEDBACK, LOG)
    removed = {kind: partitions.removed(ledger, kind, position.removals) for kind in kinds}
    if not state.totals.duplicates:  # Then only the rows that it made itself matter, not the other scope's.
        of_log = {partition.batch for partition in removed[LOG] if partition.batch}
        own = {b for b in of_log if any(p.kind == scope.kind for p in partitions.of_batch(ledger, b))}
        removed[LOG] = [partition for partition in removed[LOG] if partition.batch in own]
    return Changes(
        impressions=partitions.after(ledger, scope.kind, position.impressions),
        events=partitions.after(ledger, FEEDBACK, position.clicks),
        removed=[partition for found in removed.values() for partition in found],
        new_wait=state.wait != scope.event.wait,
        new_shown=scope.is_served and state.shown != scope.config.clicks.shown,
    )


def concerned(scope: Scope, changes: Changes, before: Position) -> dict[str, Partition]:
    """The partitions of impressions whose events have to be looked up, by path."""
    if changes.new_wait or not before.impressions:
        return {p.path: p for p in partitions.stored(scope.storage.ledger, scope.kind)}
    found = {p.path: p for p in changes.impressions}
    found |= scope.impressions_near(spans_of(p for p in changes.removed if p.kind != scope.kind))
    return found | _newly_named(scope, changes.events, but=found)


def _newly_named(scope: Scope, new: list[Partition], but: dict[str, Partition]) -> dict[str, Partition]:
    """The partitions of impressions that new events name. Ids are hashed, as a false match costs little."""
    hours, hashes = set[datetime](), pl.Series(dtype=pl.UInt64)
    for partition in new:
        events = (
            events_in(scope, partition).select(pl.col(ID).hash(), pl.col(TIME).dt.truncate(_HOUR)).collect()
        )
        hours.update(events[TIME].unique().clip(upper_bound=_LATEST))
        hashes.append(events[ID])
    # By the hours that have events, since one stray old click would make its file span all the history.
    near, named = scope.impressions_near((hour, hour + _HOUR) for hour in hours), hashes.unique().sort()

    def is_named(partition: Partition) -> bool:
        own = partitions.scan(scope.storage, partition).select(pl.col(ID).hash()).collect().to_series()
        return bool((named.gather(named.search_sorted(own).clip(upper_bound=len(named) - 1)) == own).any())

    return {path: partition for path, partition in near.items() if path not in but and is_named(partition)}
