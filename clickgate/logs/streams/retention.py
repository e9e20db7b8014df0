"""What `clean` may clear in a workspace with two streams. Labels are remade from both, so both stay as long
as any row that was made from them.
"""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from clickgate.logs import partitions
from clickgate.logs.partitions import IMPRESSIONS, Partition
from clickgate.logs.streams import changes, clicks, labelled, spans, state
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def with_their_sources(workspace: Workspace, old: Sequence[Partition]) -> list[Partition]:
    """Of the `old` partitions of the log those that may go, and the impressions and clicks that go with them.

    Impressions go only once none of them waits, and together with all the rows that were made from them.
    """
    if not old or not state.has_two_streams(workspace):
        return list(old)
    joined, paths = state.load(workspace), {partition.path for partition in old}
    is_behind, newest = bool(changes.since(workspace, joined)), max(p.last_time for p in old)
    sources, needed = [], set[str]()
    for impressions in partitions.stored(workspace, IMPRESSIONS, until=newest):
        derived = {partition.path for partition in labelled.derived_from(workspace, impressions)}
        if (
            is_behind
            or impressions.path in joined.waiting
            or impressions.last_time > newest
            or derived - paths
        ):
            needed |= derived
        else:
            sources.append(impressions)
    rows = [partition for partition in old if partition.path not in needed]
    # Impressions first: should they outlast their rows in a kill, a later join would make those again.
    return [*sources, *rows, *([] if is_behind else _spent_clicks(workspace, sources, newest))]


def keeps(workspace: Workspace, feedback: Partition) -> bool:
    """Whether these are clicks that `retention.predictions` must leave alone."""
    return feedback.batch is not None and state.has_two_streams(workspace)


def forget(connection: sa.Connection, cleared: Sequence[Partition]) -> None:
    """The totals stay as they are: they count all that was ever delivered."""
    state.forget(
        connection,
        [partition.path for partition in cleared if partition.batch and partition.kind != partitions.LOG],
    )


def _spent_clicks(workspace: Workspace, going: list[Partition], newest: datetime) -> list[Partition]:
    reach, paths = spans.reach(workspace.config), {partition.path for partition in going}
    return [
        partition
        for partition in clicks.delivered(workspace, tables.partitions.c.last_time < newest - reach)
        if spans.impressions_in(workspace, spans.widened(spans.of([partition]), reach)).keys() <= paths
    ]
