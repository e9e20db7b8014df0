"""Stamped rows, stored as Parquet files that each hold one stretch of time.

A file is named by its checksum and never changes. A change rewrites only the files that it falls in.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl

from clickgate.config.values import MICROSECOND, Frozen
from clickgate.features.views import STAMP
from clickgate.storage.files import Files, as_parquet

PIECE_ROWS = 100_000
"""Files are merged up to about this size. The rows of one stamp are never divided."""
BEGINNING, END = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class Span(NamedTuple):
    """A stretch of time that includes both its ends."""

    first: datetime = BEGINNING
    last: datetime = END

    @property
    def holds_row(self) -> pl.Expr:
        return pl.col(STAMP).is_between(self.first, self.last)


class Piece(Frozen):
    path: str
    rows: int
    first: datetime
    last: datetime


Pieces = tuple[Piece, ...]
"""A table's pieces are in time order and do not overlap."""


def merged(spans: Iterable[Span], gap: timedelta) -> list[Span]:
    """Sort the spans, and join those that lie at most `gap` apart."""
    found: list[Span] = []
    for span in sorted(spans):
        if found and span.first - found[-1].last <= gap:
            found[-1] = Span(found[-1].first, max(found[-1].last, span.last))
        else:
            found.append(span)
    return found


def spans_of(stamps: pl.Series, gap: timedelta) -> list[Span]:
    """Return the spans within which `stamps` follow each other at most `gap` apart."""
    ordered = stamps.unique().sort()
    starts = (ordered.diff() > gap).fill_null(True)
    return list(map(Span, ordered.filter(starts), ordered.filter(starts.shift(-1, fill_value=True))))


def overlapping(pieces: Iterable[Piece], span: Span) -> list[Piece]:
    return [piece for piece in pieces if max(piece.first, span.first) <= min(piece.last, span.last)]


def scan(files: Files, pieces: Sequence[Piece]) -> pl.LazyFrame:
    """Scan the rows of the pieces. There must be at least one piece."""
    return pl.scan_parquet([files.local(piece.path) for piece in pieces], glob=False, hive_partitioning=False)


def each(files: Files, pieces: Iterable[Piece], span: Span) -> Iterator[pl.LazyFrame]:
    """Yield the rows within `span`, one piece at a time."""
    return (scan(files, [piece]).filter(span.holds_row) for piece in overlapping(pieces, span))


def last_stamp(files: Files, pieces: Pieces, at_most: datetime) -> datetime | None:
    span = Span(last=at_most)
    found = overlapping(pieces, span)[-1:]
    if not found or found[0].last <= at_most:
        return found[0].last if found else None
    stamp: datetime = scan(files, found).filter(span.holds_row).select(pl.max(STAMP)).collect().item()
    return stamp


def first_stamp(files: Files, pieces: Pieces, after: datetime) -> datetime | None:
    span = Span(first=after + MICROSECOND)
    found = overlapping(pieces, span)[:1]
    if not found or found[0].first > after:
        return found[0].first if found else None
    stamp: datetime = scan(files, found).filter(span.holds_row).select(pl.min(STAMP)).collect().item()
    return stamp


def newest_rows(
    files: Files, pieces: Pieces, span: Span, key: str, keys: pl.DataFrame | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the newest row within `span` of each of `keys`, or of every key. No frame is empty."""
    found = pl.DataFrame(schema={key: pl.String})
    for rows in each(files, reversed(pieces), span):
        if keys is not None and found.height == keys.height:
            return
        wanted = rows if keys is None else rows.join(keys.lazy(), on=key, how="semi")
        newest = wanted.join(found.lazy(), on=key, how="anti").sort(STAMP).unique(key, keep="last").collect()
        if newest.height:
            found = pl.concat([found, newest.select(key)])
            yield newest


def splice(files: Files, folder: str, pieces: Pieces, span: Span, rows: pl.DataFrame | None = None) -> Pieces:
    """Replace what `pieces` hold within `span` by `rows`, whose first column is their key."""
    touched = overlapping(pieces, span)
    frames = [] if rows is None or rows.is_empty() else [rows]
    if not touched and not frames:
        return pieces
    ends = [piece for piece in touched if piece.first < span.first or piece.last > span.last]
    frames += [scan(files, [piece]).filter(~span.holds_row).collect() for piece in ends]
    before = [piece for piece in pieces if piece.last < span.first]
    after = [piece for piece in reversed(pieces) if piece.first > span.last]
    for neighbours in (before, after):
        while frames and neighbours and neighbours[-1].rows + sum(map(len, frames)) <= PIECE_ROWS:
            frames.append(scan(files, [neighbours.pop()]).collect())
    return (*before, *(_write(files, folder, pl.concat(frames)) if frames else ()), *reversed(after))


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _write(files: Files, folder: str, rows: pl.DataFrame) -> Iterator[Piece]:
    rows = rows.sort(STAMP, rows.columns[0])
    while rows.height:
        last = rows[STAMP][min(PIECE_ROWS, rows.height) - 1]
        count = rows[STAMP].search_sorted(last, side="right")
        content = as_parquet(rows[:count].rechunk())
        path = f"{folder}/{checksum(content)}.parquet"
        files.write(path, content)
        yield Piece(path=path, rows=count, first=rows[STAMP][0], last=last)
        rows = rows[count:]
