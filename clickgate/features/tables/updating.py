"""Brings a view's table up to date with the partitions that were stored, removed or cleared since."""

from datetime import datetime

import sqlalchemy as sa

from clickgate.config.schema import Schema
from clickgate.features.published import Table
from clickgate.features.tables import contents, pausing, pieces
from clickgate.features.tables.contents import Contents
from clickgate.features.tables.count_table import CountTable
from clickgate.features.tables.pieces import Span
from clickgate.features.tables.side_table import SideTable
from clickgate.features.views import View
from clickgate.logs import partitions
from clickgate.runtime.progress import say
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def update(workspace: Workspace, schema: Schema, view: View, before: Table) -> Table:
    """Write the files of the new table. It counts once the ledger names it."""
    # Removals first: one that happens in between is then seen again next time.
    removed = partitions.removed(workspace, _source_kind(view), before.last_removal)
    new = partitions.after(workspace, _source_kind(view), before.last_partition)
    facts: dict[str, object] = {
        "last_partition": new[-1].number if new else before.last_partition,
        "last_removal": removed[-1].number if removed else before.last_removal,
    }
    stored = found = contents.load(workspace.files, before)
    if contents.is_single_file(before):
        found = _cut_into_pieces(workspace, schema, view, stored)
    if new or removed:
        kind = CountTable if view.counts else SideTable
        found = kind(workspace, schema, view).updated(found, new, removed if before.path else [])
    if through := _last_unreadable_stamp(workspace, view, found):
        found, facts["trimmed_through"] = CountTable(workspace, schema, view).trimmed(found, through), through
    if view.counts and (new or removed):
        facts["paused_at"] = pausing.paused_at(workspace, schema, view, found)
    if found != stored:
        facts["path"] = contents.save(workspace.files, view, found)
        facts["last_stamp"] = found.rows[-1].last if found.rows else None
    after = before.model_copy(update=facts)
    _tell_of_clock(schema, view, before, after)
    return after


def has_new_partitions(workspace: Workspace, view: View, table: Table) -> bool:
    last = partitions.last(workspace, _source_kind(view))
    return last is not None and last.number > table.last_partition


def holds_removed_rows(workspace: Workspace, view: View, table: Table) -> bool:
    return bool(partitions.removed(workspace, _source_kind(view), table.last_removal))


def _source_kind(view: View) -> str:
    return partitions.LOG if view.counts else partitions.side_table(view.entity)


def _cut_into_pieces(workspace: Workspace, schema: Schema, view: View, single: Contents) -> Contents:
    """The rows are kept as they are, since retention may have cleared the logs that they came from."""
    rows = pieces.scan(workspace.files, single.rows).collect()
    logs = partitions.stored(workspace, partitions.LOG) if view.counts else []
    return Contents(
        rows=pieces.splice(workspace.files, contents.rows_folder(view), (), Span(), rows),
        steps=CountTable(workspace, schema, view).steps_of(logs) if logs else (),
    )


def _last_unreadable_stamp(workspace: Workspace, view: View, found: Contents) -> datetime | None:
    """That of the newest counts that had expired before the oldest row that the log still holds."""
    if view.ttl is None or not found.rows:
        return None
    stored = tables.partitions.c
    query = sa.select(sa.func.min(stored.first_time)).where(stored.kind == partitions.LOG)
    with workspace.ledger.read() as connection:
        oldest = connection.scalar(query)
    return pieces.last_stamp(workspace.files, found.rows, oldest - view.ttl) if oldest else None


def _tell_of_clock(schema: Schema, view: View, before: Table, after: Table) -> None:
    if schema.columns.time is None or not after.has_rows or bool(before.paused_at) == bool(after.paused_at):
        return
    if after.paused_at:
        say(
            f"The log is older than the window of {view.entity}'s counts, so a row without a time gets them "
            f"as of its end, {after.paused_at:%Y-%m-%d %H:%M} UTC."
        )
    else:
        say(
            f"There are recent rows, so {view.entity}'s counts now follow the clock. Those of the old log, "
            f"which stood at {before.paused_at:%Y-%m-%d %H:%M} UTC, expire."
        )
