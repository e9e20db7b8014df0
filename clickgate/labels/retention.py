"""What `clean` may clear of impressions and events. A label is made again from both whenever either changes,
so events stay as long as their impressions, and impressions go no later than their rows in the log.
"""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from clickgate.labels import changes, scope, state
from clickgate.labels.served import traffic, windows
from clickgate.logs import partitions
from clickgate.logs.partitions import FEEDBACK, IMPRESSIONS, PREDICTIONS, Partition
from clickgate.logs.two_streams import SERVED, derived_from, has_two_streams
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_TABLE = tables.partitions.c


def with_their_sources(workspace: Workspace, old: Sequence[Partition]) -> list[Partition]:
    """Of the `old` partitions of the log those that may go, and the impressions and clicks that go with them.

    Impressions go with all the rows that were made from them, and those of a file only once none waits.
    """
    if not old:
        return []
    files, paths, newest = scope.of_files(workspace), {p.path for p in old}, max(p.last_time for p in old)
    joined = state.load(files)
    is_behind = has_two_streams(workspace) and changes.since(files, joined).by_a_person
    served = (p for batch in {p.batch for p in old if p.batch} for p in partitions.of_batch(workspace, batch))
    sources, needed = [], set[str]()
    for own in (
        *partitions.stored(workspace, IMPRESSIONS, until=newest),
        *(p for p in served if p.kind == SERVED),
    ):
        derived = {partition.path for partition in derived_from(workspace, own)}
        stays = own.kind == IMPRESSIONS and (
            is_behind or own.path in joined.waiting or own.last_time > newest
        )
        if stays or derived - paths:
            needed |= derived
        else:
            sources.append(own)
    going, spent = {partition.path for partition in sources}, []
    if has_two_streams(workspace) and not is_behind:
        is_old = _serves_files(workspace) & (_TABLE.last_time < newest - files.reach)
        clicks = _unneeded_by_the_service(workspace, is_old, going)
        spent = [p for p in clicks if files.impressions_near(scope.spans_of([p])).keys() <= going]
    # Impressions first: should they outlast their rows in a kill, a later join would make those again.
    return [*sources, *(partition for partition in old if partition.path not in needed), *spent]


def old_traffic(workspace: Workspace, before: datetime) -> list[Partition]:
    """What was logged `before` then. Predictions of windows that are open stay if there is feedback."""
    closed, is_old = windows.cursor(workspace).closed_through, _TABLE.created < before
    last, is_closed = (
        partitions.last(workspace, FEEDBACK),
        (_TABLE.last_time < closed) & (_TABLE.created < closed),
    )
    is_spent = is_old & is_closed if last and last.created >= closed else is_old
    old = [p for kind in (PREDICTIONS, SERVED) for p in partitions.where(workspace, kind, is_spent)]
    going = {partition.path for partition in old}
    return [*old, *_unneeded_by_the_service(workspace, is_old & ~_serves_files(workspace), going)]


def forget(connection: sa.Connection, cleared: Sequence[Partition]) -> None:
    for kind in (IMPRESSIONS, SERVED):
        state.forget(connection, kind, {p.path for p in cleared if p.batch and p.kind in (kind, FEEDBACK)})


def _serves_files(workspace: Workspace) -> sa.ColumnElement[bool]:
    """The condition that a partition of events may label impressions that came in files."""
    if not has_two_streams(workspace):
        return sa.false()
    return sa.true() if state.load(scope.of_files(workspace)).heard else _TABLE.batch.is_not(None)


def _unneeded_by_the_service(
    workspace: Workspace, condition: sa.ColumnElement[bool], going: set[str]
) -> list[Partition]:
    """Of the events that meet `condition`, those that came well before any served impression that stays."""
    if not (events := partitions.where(workspace, FEEDBACK, condition)):
        return []
    unclosed = traffic.logged(workspace, windows.cursor(workspace).closed_through)
    staying = (p.created for p in (*partitions.stored(workspace, SERVED), *unclosed) if p.path not in going)
    oldest, margin = (
        min(staying, default=None),
        2 * traffic.FURTHEST_AHEAD + workspace.config.monitoring.window,
    )
    return [partition for partition in events if oldest is None or partition.created < oldest - margin]
