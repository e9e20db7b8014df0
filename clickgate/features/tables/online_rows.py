"""Which rows of a table belong in the online store, and what must be written or deleted to get them there.

The store holds each key's newest row whose time has come, unless that has expired. While a table's clock is
paused it holds two: the row that stood at the pause, and the newest since, for requests that give their time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.values import MICROSECOND
from clickgate.features.published import AFTER_PAUSE, PublishedTable
from clickgate.features.tables import contents, pieces
from clickgate.features.tables.pieces import BEGINNING, Pieces, Span
from clickgate.features.views import STAMP, View
from clickgate.storage.files import Files

_GRACE = timedelta(hours=1)
"""Expired counts stay this long, so that a request whose time lags a little needs no offline join."""
_ROW = "row_hash"


@dataclass(frozen=True)
class OnlineChange:
    """Holds rows to write to the online store, and keys to delete from it."""

    written: pl.DataFrame = field(default_factory=pl.DataFrame)
    deleted: pl.DataFrame = field(default_factory=pl.DataFrame)


def as_of(files: Files, view: View, table: PublishedTable, now: datetime) -> PublishedTable:
    """Return `table` with the stamps that bound which of its rows are online at `now`."""
    rows = contents.load(files, table).rows
    present = table.paused_at or now
    due = max(present, now)
    stamps = {
        "expired_through": view.ttl and pieces.last_stamp(files, rows, present - view.ttl - _GRACE),
        "online_through": pieces.last_stamp(files, rows, due),
        "next_stamp": pieces.first_stamp(files, rows, due),
    }
    return table.model_copy(update=stamps)


def changes(
    files: Files, view: View, before: PublishedTable, after: PublishedTable
) -> Iterator[OnlineChange]:
    """Yield what turns the online rows of `before` into those of `after`, reading only what differs."""
    old, new = contents.load(files, before).rows, contents.load(files, after).rows
    key = view.join_key
    for prefix in ("", AFTER_PAUSE):
        was, span = _online_span(before, prefix), _online_span(after, prefix)
        prefixed = (prefix + pl.col(key)).alias(key)
        if not pieces.overlapping(old, was):
            yield from (
                OnlineChange(r.with_columns(prefixed)) for r in pieces.newest_rows(files, new, span, key)
            )
            continue
        changed = _changed_keys(files, key, (old, was), (new, span))
        if changed.is_empty():
            continue
        gone = changed.select(key)
        for newest in pieces.newest_rows(files, new, span, key, gone):
            gone = gone.join(newest, on=key, how="anti")
            # A change to an older row, such as its expiry, leaves the key's newest as it was.
            rows = newest.join(changed, on=key).filter(pl.col(STAMP) <= pl.col(f"{STAMP}_right"))
            if rows.height:
                yield OnlineChange(rows.select(newest.columns).with_columns(prefixed))
        if gone.height:
            yield OnlineChange(deleted=gone.select(prefixed))


def changed_keys(files: Files, view: View, before: PublishedTable, after: PublishedTable) -> pl.Series:
    """Return the keys that `changes` writes or deletes."""
    found = pl.Series(dtype=pl.String)
    for change in changes(files, view, before, after) if before != after else ():
        for rows in (change.written, change.deleted):
            found = found.append(rows[view.join_key]) if rows.height else found
    return found.unique().sort()


def keys(files: Files, view: View, table: PublishedTable, most: float) -> pl.Series | None:
    """Return every key that is online, or None if there are more than `most`."""
    stored, found = contents.load(files, table).rows, pl.Series(dtype=pl.String)
    for prefix in ("", AFTER_PAUSE):
        for rows in pieces.each(files, stored, _online_span(table, prefix)):
            found = found.append(rows.select(prefix + pl.col(view.join_key)).collect().to_series()).unique()
            if len(found) > most:
                return None
    return found.sort()  # A sorted batch lies close together in SQLite.


def _online_span(table: PublishedTable, prefix: str) -> Span:
    """Return the span of stamps whose rows are online under keys that begin with `prefix`."""
    last = table.online_through or BEGINNING
    if prefix:
        return Span((table.paused_at or last) + MICROSECOND, last)
    return Span((table.expired_through or BEGINNING) + MICROSECOND, table.paused_at or last)


def _changed_keys(files: Files, key: str, old: tuple[Pieces, Span], new: tuple[Pieces, Span]) -> pl.DataFrame:
    """Return the keys of the rows that only one side holds, each with the last stamp of those rows."""
    sides = [
        {(p, Span(max(p.first, span.first), min(p.last, span.last))) for p in pieces.overlapping(rows, span)}
        for rows, span in (old, new)
    ]
    differing = [
        pieces.scan(files, [piece])
        .filter(span.holds_row)
        .select(key, STAMP, pl.struct("*").hash().alias(_ROW))
        for piece, span in sides[0] ^ sides[1]
    ]
    if not differing:
        return pl.DataFrame()
    return pl.concat(differing).filter(pl.col(_ROW).is_unique()).group_by(key).agg(pl.max(STAMP)).collect()
