"""Brings a view's table up to date with the partitions that were stored, removed or cleared since."""

import logging
from datetime import datetime
from typing import NamedTuple

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.config.values import MICROSECOND
from clickgate.features import live_clicks
from clickgate.features.published import PublishedTable
from clickgate.features.tables import contents, pausing, pieces, upgrades
from clickgate.features.tables.contents import TableContents
from clickgate.features.tables.rolling_table import AddColumns, RollingTable
from clickgate.features.tables.side_table import SideTable
from clickgate.features.views import View
from clickgate.runtime.workers import Workers
from clickgate.storage import extents, partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)


class Horizon(NamedTuple):
    """The last partition and the last removal that one publishing takes in, the same for all its tables."""

    partition: int
    removal: int


def horizon(ledger: Ledger) -> Horizon:
    # Removals first: one that happens in between is then seen again next time.
    with ledger.read() as connection:
        removal = extents.last_removal(connection)
    return Horizon(extents.last_number(ledger), removal)


def update(
    storage: Storage,
    config: Config,
    schema: Schema,
    view: View,
    before: PublishedTable,
    through: Horizon,
    add_columns: AddColumns,
    workers: Workers,
) -> PublishedTable:
    """Write the files of the updated table and return it. It counts once the ledger names it."""
    kinds = _source_kinds(view)
    removed = [p for kind in kinds for p in partitions.removed(storage.ledger, kind, before.last_removal)]
    new = [p for kind in kinds for p in partitions.after(storage.ledger, kind, before.last_partition)]
    removed = [partition for partition in removed if partition.number <= through.removal]
    new = [partition for partition in new if partition.number <= through.partition]
    facts: dict[str, object] = {
        "last_partition": max((partition.number for partition in new), default=before.last_partition),
        "last_removal": max((partition.number for partition in removed), default=before.last_removal),
    }
    if view.side_tables or view.objective:
        new, removed = _as_changes_of_the_log(storage.ledger, view, new, removed)
    rolling = RollingTable(storage, config, schema, view, add_columns, workers) if view.rolling else None
    stored = found = contents.load(storage.files, before)
    if single := upgrades.single_file(before.path):
        found = TableContents(
            rows=upgrades.cut_into_pieces(storage.files, contents.rows_folder(view), single),
            steps=rolling.steps_of(partitions.stored(storage.ledger, partitions.LOG)) if rolling else (),
        )
    if new or removed:
        table = rolling or SideTable(storage, config, schema, view)
        found = table.updated(found, new, removed if before.path else [])
    if rolling and (stamp := _last_unreadable_stamp(storage, view, found)):
        found, facts["trimmed_through"] = rolling.trimmed(found, stamp), stamp
    if view.rolling and (new or removed):
        facts["paused_at"] = pausing.paused_at(storage, schema, view, found)
    if found != stored:
        facts["path"] = contents.save(storage.files, view, found)
        facts["last_stamp"] = found.rows[-1].last if found.rows else None
    after = before.model_copy(update=facts)
    _log_change_of_clock(schema, view, before, after)
    return after


def has_new_partitions(ledger: Ledger, view: View, table: PublishedTable) -> bool:
    newest = (partitions.last(ledger, kind) for kind in _source_kinds(view))
    return any(last is not None and last.number > table.last_partition for last in newest)


def holds_removed_rows(ledger: Ledger, view: View, table: PublishedTable) -> bool:
    return any(partitions.removed(ledger, kind, table.last_removal) for kind in _source_kinds(view))


def _source_kinds(view: View) -> list[str]:
    if view.rolling:
        events, objective = [], view.objective
        while objective and not objective.is_main:
            events.append(partitions.events(objective.name))
            objective = objective.after
        events += [partitions.LIVE_CLICKS] if live_clicks.are_read_by(view) else []
        return [partitions.LOG, *map(partitions.side_table, view.side_tables), *events]
    return [partitions.side_table(view.entity)]


def _as_changes_of_the_log(
    ledger: Ledger, view: View, new: list[Partition], removed: list[Partition]
) -> tuple[list[Partition], list[Partition]]:
    """A change to a side table may give another key to every row of the log from its first time on.

    Events change the labels of the rows that have waited for one since the events before them.
    """

    def first_row_reached(partition: Partition) -> datetime:
        if not partitions.has_ids(partition.kind):
            return partition.first_time
        before = extents.newest_time(ledger, partition.kind, until=partition.first_time - MICROSECOND)
        return (before or partition.first_time) - view.wait

    rows = [kind for kind in (partitions.LOG, partitions.LIVE_CLICKS) if kind in _source_kinds(view)]
    since = min((first_row_reached(p) for p in (*new, *removed) if p.kind not in rows), default=None)
    reached = [p for kind in rows for p in partitions.stored(ledger, kind, since=since)] if since else []
    logs = {p.number: p for p in (*new, *reached) if p.kind in rows}
    return list(logs.values()), [p for p in removed if p.kind in rows]


def _last_unreadable_stamp(storage: Storage, view: View, found: TableContents) -> datetime | None:
    """Return the stamp of the newest counts that expired before the oldest row that the log holds."""
    if view.ttl is None or not found.rows:
        return None
    oldest = extents.oldest_time(storage.ledger, partitions.LOG)
    return pieces.last_stamp(storage.files, found.rows, oldest - view.ttl) if oldest else None


def _log_change_of_clock(schema: Schema, view: View, before: PublishedTable, after: PublishedTable) -> None:
    if schema.columns.time is None or not after.has_rows or bool(before.paused_at) == bool(after.paused_at):
        return
    features = f"{view.entity}'s {'recent clicks' if view.recent else 'counts'}"
    if after.paused_at:
        logger.info(
            f"The log is older than the window of {features}, so a row without a time gets them "
            f"as of its end, {after.paused_at:%Y-%m-%d %H:%M} UTC."
        )
    else:
        logger.info(
            f"There are recent rows, so {features} now follow the clock. Those of the old log, "
            f"which stood at {before.paused_at:%Y-%m-%d %H:%M} UTC, expire."
        )
