"""Which rows of a table belong in the online store, and what must be written or deleted to get them there.

The store holds each key's newest row whose time has come, unless that has expired. While a table's clock is
paused it holds two: the row that stood at the pause, and the newest since, for requests that give their time.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.values import MICROSECOND
from clickgate.features.published import AFTER_PAUSE, Table
from clickgate.features.tables import contents, pieces
from clickgate.features.tables.pieces import BEGINNING, Pieces, Span
from clickgate.features.views import STAMP, View
from clickgate.storage.files import Files

_GRACE = timedelta(hours=1)
"""Expired counts stay this long, so that a request whose time lags a little needs no offline join."""
_ROW = "row_hash"


@dataclass(frozen=True)
class Change:
    written: pl.DataFrame = field(default_factory=pl.DataFrame)
    deleted: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Only its keys."""


def as_of(files: Files, view: View, table: Table, now: datetime) -> Table:
    """`table`, with the stamps that bound what is online at `now`."""
    rows = contents.load(files, table).rows
    present = table.paused_at or now
    due = max(present, now)
    stamps = {
        "expired_through": view.ttl and pieces.last_stamp(files, rows, present - view.ttl - _GRACE),
        "online_through": pieces.last_stamp(files, rows, due),
        "next_stamp": pieces.first_stamp(files, rows, due),
    }
    return table.model_copy(update=stamps)


def changes(files: Files, view: View, before: Table, after: Table) -> Iterator[Change]:
    """What turns the online rows of `before` into those of `after`. It reads only where they differ."""
    old, new = contents.load(files, before).rows, contents.load(files, after).rows
    key = view.join_key
    for prefix in ("", AFTER_PAUSE):
        was, span = _online_span(before, prefix), _online_span(after, prefix)
        prefixed = (prefix + pl.col(key)).alias(key)
        if not pieces.overlapping(old, was):
            yield from (Change(r.with_columns(prefixed)) for r in pieces.newest_rows(files, new, span, key))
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
                yield Change(rows.select(newest.columns).with_columns(prefixed))
        if gone.height:
            yield Change(deleted=gone.select(prefixed))


def keys(files: Files, view: View, table: Table, most: int) -> list[str]:
    """Every key that is online; none if there are more than `most`."""
    stored, found = contents.load(files, table).rows, pl.Series(dtype=pl.String)
    for prefix in ("", AFTER_PAUSE):
        for rows in pieces.each(files, stored, _online_span(table, prefix)):
            found = found.append(rows.select(prefix + pl.col(view.join_key)).collect().to_series()).unique()
            if len(found) > most:
                return []
    # Views of one entity then share their strings, and a sorted batch lies close together in SQLite.
    return list(map(sys.intern, found.sort()))


def _online_span(table: Table, prefix: str) -> Span:
    """The stamps of the rows from which those under `prefix` are taken."""
    last = table.online_through or BEGINNING
    if prefix:
        return Span((table.paused_at or last) + MICROSECOND, last)
    return Span((table.expired_through or BEGINNING) + MICROSECOND, table.paused_at or last)


def _changed_keys(files: Files, key: str, old: tuple[Pieces, Span], new: tuple[Pieces, Span]) -> pl.DataFrame:
    """The keys of the rows that only one side holds, each with the last stamp of those rows."""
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
