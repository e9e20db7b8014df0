"""Says which impressions and events `clean` may clear.

A label is made again from both whenever either changes. So events stay as long as their impressions, and
impressions go no later than their rows in the log.
"""

from collections.abc import Callable, Sequence
from datetime import datetime

from clickgate.config import Config
from clickgate.config.monitoring import Monitoring
from clickgate.ingestion.stored.two_streams import SERVED, derived_from, has_two_streams
from clickgate.labels import changes, scope, state
from clickgate.labels.events.labelling import LEAD
from clickgate.labels.served import traffic, windows
from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.partitions import FEEDBACK, IMPRESSIONS, PREDICTIONS, Partition
from clickgate.storage.stores import Storage


def with_their_sources(storage: Storage, config: Config, old: Sequence[Partition]) -> list[Partition]:
    """Of the `old` partitions of the log those that may go, and the impressions and clicks that go with them.

    Impressions go with all the rows that were made from them, and those of a file only once none waits.
    """
    if not old:
        return []
    files = scope.of_files(storage, config)
    paths, newest = {p.path for p in old}, max(p.last_time for p in old)
    joined = state.load(files)
    is_behind = has_two_streams(storage.ledger, config.clicks) and changes.since(files, joined).by_a_person
    served = (
        p for batch in {p.batch for p in old if p.batch} for p in partitions.of_batch(storage.ledger, batch)
    )
    sources, needed = [], set[str]()
    for own in (
        *partitions.stored(storage.ledger, IMPRESSIONS, until=newest),
        *(p for p in served if p.kind == SERVED),
    ):
        derived = {partition.path for partition in derived_from(storage, own)}
        stays = own.kind == IMPRESSIONS and (
            is_behind or own.path in joined.waiting or own.last_time > newest
        )
        if stays or derived - paths:
            needed |= derived
        else:
            sources.append(own)
    going, spent = {partition.path for partition in sources}, []
    if has_two_streams(storage.ledger, config.clicks) and not is_behind:
        older = partitions.ending_before(storage.ledger, FEEDBACK, newest - files.reach)
        events = [*filter(_serves_files(storage, config), older)]
        clicks = _unneeded_by_the_service(storage.ledger, config.monitoring, events, going)
        spent = [p for p in clicks if files.impressions_near(scope.spans_of([p])).keys() <= going]
    # Impressions first: should they outlast their rows in a kill, a later join would make those again.
    cleared = [partition for partition in old if partition.path not in needed]
    return [*sources, *cleared, *spent, *_spent_events(storage.ledger, cleared)]


def _spent_events(ledger: Ledger, cleared: Sequence[Partition]) -> list[Partition]:
    """The further objectives' events from well before the oldest row that stays."""
    staying = set(partitions.stored(ledger, partitions.LOG)) - set(cleared)
    if (oldest := min((partition.first_time for partition in staying), default=None)) is None:
        return []
    return [
        p
        for kind in partitions.event_kinds(ledger)
        for p in partitions.ending_before(ledger, kind, oldest - LEAD)
    ]


def old_traffic(storage: Storage, config: Config, before: datetime) -> list[Partition]:
    """The traffic from `before` then that may go. Predictions of open windows stay if there is feedback."""
    ledger = storage.ledger
    closed, last = windows.cursor(ledger).closed_through, partitions.last(ledger, FEEDBACK)
    old = [p for kind in (PREDICTIONS, SERVED) for p in partitions.written(ledger, kind, before=before)]
    if last and last.created >= closed:
        old = [p for p in old if p.last_time < closed and p.created < closed]
    serves_files = _serves_files(storage, config)
    events = [p for p in partitions.written(ledger, FEEDBACK, before=before) if not serves_files(p)]
    return [*old, *_unneeded_by_the_service(ledger, config.monitoring, events, {p.path for p in old})]


def forget(connection: Transaction, cleared: Sequence[Partition]) -> None:
    for kind in (IMPRESSIONS, SERVED):
        state.forget(connection, kind, {p.path for p in cleared if p.batch and p.kind in (kind, FEEDBACK)})


def _serves_files(storage: Storage, config: Config) -> Callable[[Partition], bool]:
    """The condition that a partition of events may label impressions that came in files."""
    if not has_two_streams(storage.ledger, config.clicks):
        return lambda _: False
    is_heard = state.load(scope.of_files(storage, config)).heard
    return lambda events: bool(is_heard or events.batch)


def _unneeded_by_the_service(
    ledger: Ledger, monitoring: Monitoring, events: Sequence[Partition], going: set[str]
) -> list[Partition]:
    """Those of `events` that came well before any served impression that stays."""
    if not events:
        return []
    unclosed = traffic.logged(ledger, windows.cursor(ledger).closed_through)
    staying = (p.created for p in (*partitions.stored(ledger, SERVED), *unclosed) if p.path not in going)
    oldest, margin = min(staying, default=None), 2 * traffic.FURTHEST_AHEAD + monitoring.window
    return [partition for partition in events if oldest is None or partition.created < oldest - margin]
