"""Brings a table of counts, or of recent clicks, up to date, in two stages.

The steps that new or removed rows fall in are totalled again from the log. The counts whose window holds such
a step are then summed again from the steps, so the rest of the log is not read.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME, WEIGHT, Schema
from clickgate.config.values import MICROSECOND
from clickgate.features import counts, live_clicks, recent
from clickgate.features.counts import KEY
from clickgate.features.tables import pieces
from clickgate.features.tables.contents import TableContents, rows_folder, steps_folder
from clickgate.features.tables.pieces import BEGINNING, END, Pieces, Span
from clickgate.features.views import STAMP, View
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import conform
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.objectives.maturity import as_measured
from clickgate.runtime.workers import Workers
from clickgate.storage import partitions
from clickgate.storage.partitions import LIVE_CLICKS, LOG, Partition
from clickgate.storage.stores import Storage

_ROWS_AT_ONCE = 2_000_000
_PARTITIONS_AT_ONCE = 200
_SHORTEST_GAP = timedelta(days=1)
"""Changes that lie closer together than this, or than the window, are recomputed as one."""


AddColumns = Callable[[pl.DataFrame], pl.DataFrame]
"""A function that adds to the log's rows the derived and side-table columns that a view reads."""


class RollingTable:
    def __init__(
        self,
        storage: Storage,
        config: Config,
        schema: Schema,
        view: View,
        add_columns: AddColumns,
        workers: Workers,
    ) -> None:
        self._add_columns, self._workers = add_columns, workers
        self._storage, self._config, self._files = storage, config, storage.files
        self._schema, self._view = schema, view
        self._window = counts.settings(view).window
        self._gap = max(self._window, _SHORTEST_GAP)

    def updated(
        self, before: TableContents, new: Sequence[Partition], removed: Sequence[Partition]
    ) -> TableContents:
        changed = self._stamps_of(new, removed)
        steps, rows = self._total_again(before.steps, changed), before.rows
        for span in changed:
            reached = Span(span.first, span.last + self._window - MICROSECOND)
            work = sum(piece.rows for piece in pieces.overlapping(steps, reached))
            rows = self._replaced(rows_folder(self._view), rows, reached, work, partial(self._sum, steps))
        return TableContents(rows=rows, steps=steps)

    def steps_of(self, stored: Sequence[Partition]) -> Pieces:
        return self._total_again((), self._stamps_of(stored, []))

    def trimmed(self, before: TableContents, through: datetime) -> TableContents:
        span = Span(last=through)
        return TableContents(
            rows=pieces.splice(self._files, rows_folder(self._view), before.rows, span),
            steps=pieces.splice(self._files, steps_folder(self._view), before.steps, span),
        )

    def _stamps_of(self, new: Sequence[Partition], removed: Sequence[Partition]) -> list[Span]:
        live = [Span(p.first_time, p.last_time) for p in (*new, *removed) if p.kind == LIVE_CLICKS]
        times = [Span(p.first_time, p.last_time) for p in removed if p.kind != LIVE_CLICKS]
        for partition in (p for p in new if p.kind != LIVE_CLICKS):
            if partition.last_time - partition.first_time <= self._gap:
                times.append(Span(partition.first_time, partition.last_time))
            else:  # It may be a few very old rows among recent ones, with nothing in between.
                stored = partitions.scan(self._storage, partition).select(TIME).collect()
                times += pieces.spans_of(stored[TIME], self._gap)
        spans = pieces.merged(times, self._gap)
        stamps = [Span(*(counts.stamp_of(self._view, time) for time in span)) for span in spans]
        # A live click also moves from the stamp that the log gives it.
        stamps += (Span(first, counts.stamp_of(self._view, last)) for first, last in live)
        return pieces.merged(stamps, self._gap) if live else stamps

    def _total_again(self, steps: Pieces, changed: list[Span]) -> Pieces:
        for span in changed:
            work = sum(partition.rows for partition in self._log_for(span))
            steps = self._replaced(steps_folder(self._view), steps, span, work, self._step_totals)
        return steps

    def _replaced(
        self,
        folder: str,
        before: Pieces,
        span: Span,
        rows: int,
        compute: Callable[[Span], pl.DataFrame | None],
    ) -> Pieces:
        """Replace all that `before` holds within `span` by what `compute` makes of about `rows` rows."""

        def written(part: Span) -> Pieces:
            # Only the first part keeps what lies before the span, and only the last what lies after it.
            first = part.first if part.first == span.first else BEGINNING
            last = part.last if part.last == span.last else END
            return pieces.splice(self._files, folder, before, Span(first, last), compute(part))

        return tuple(chain.from_iterable(self._workers.map(written, self._divided(span, rows))))

    def _step_totals(self, stamps: Span) -> pl.DataFrame | None:
        live = self._live_clicks(stamps)
        if live is None and not self._log_for(stamps):
            return None
        view, logs = self._view, self._scans(stamps)
        clicks = view.objective or objectives_of(self._schema).main
        if view.recent:
            return recent.step_clicks(view, view.recent, clicks, logs, live).filter(stamps.holds_row)
        return counts.step_totals(view, clicks, logs)

    def _log_for(self, stamps: Span) -> list[Partition]:
        since, until = stamps.first - counts.delay(self._view), stamps.last - self._view.wait
        return partitions.stored(self._storage.ledger, LOG, since=since, until=until)

    def _live_clicks(self, stamps: Span) -> pl.DataFrame | None:
        """The live clicks that have these stamps, or that would have them by the log."""
        if not live_clicks.are_read_by(self._view):
            return None
        since, sources = stamps.first - counts.delay(self._view), self._schema.sources(self._view.reads)
        fields = [field for field in self._schema.log_fields if field.name in sources]
        parts = [
            rows.select(ID, TIME, live_clicks.SHOWN, *conform(rows.schema, fields, self._schema, stored=True))
            for rows in live_clicks.between(self._storage, since, stamps.last)
        ]
        if not parts or (rows := pl.concat(parts)).is_empty():
            return None
        return self._add_columns(rows) if self._view.computed_by else rows

    def _scans(self, stamps: Span) -> Iterator[pl.LazyFrame]:
        """Yield the log's rows whose steps have these stamps, a few partitions at a time."""
        stored, sources = self._log_for(stamps), self._schema.sources(self._view.reads)
        fields = [field for field in self._schema.log_fields if field.name in sources]
        within = counts.first_stamp(self._view, pl.col(TIME)).is_between(*stamps)
        objective = self._view.objective
        events = objective and Events.of(self._storage, self._schema, min(p.first_time for p in stored))
        while stored:
            count = max(min(_PARTITIONS_AT_ONCE, _ROWS_AT_ONCE // max(p.rows for p in stored)), 1)
            rows = scan_as(self._storage, self._config, stored[:count], self._schema, fields).filter(within)
            if objective and events:
                rows = as_measured(objective, events.label(rows.collect())).lazy().filter(pl.col(WEIGHT) > 0)
            yield self._add_columns(rows.collect()).lazy() if self._view.computed_by else rows
            stored = stored[count:]

    def _sum(self, steps: Pieces, span: Span) -> pl.DataFrame | None:
        """Sum the steps into the feature rows that are stamped within `span`."""
        own = [rows.select(pl.col(KEY).unique()) for rows in pieces.each(self._files, steps, span)]
        if not own:
            return None
        keys = pl.concat(own).unique().collect().lazy()
        reach = Span(span.first - self._window + MICROSECOND, span.last)
        earlier = pieces.scan(self._files, pieces.overlapping(steps, reach)).filter(reach.holds_row)
        of_keys = earlier.join(keys, on=KEY, how="semi").collect(engine="streaming")
        if self._view.recent:
            rows = recent.rolling_clicks(self._view, self._view.recent, of_keys)
        else:
            overall = counts.overall_totals(earlier).collect(engine="streaming")
            rows = counts.rolling_counts(self._view, of_keys, overall)
        return rows.filter(pl.col(STAMP) >= span.first)

    def _divided(self, span: Span, rows: int) -> Iterator[Span]:
        """Divide `span` into parts that fit in memory. Only sharing among workers cuts below a window."""
        whole = span.last - span.first + MICROSECOND
        length = min(max(whole / max(math.ceil(rows / _ROWS_AT_ONCE), 1), self._window), whole)
        sharing = min(self._workers.count, math.ceil(rows / pieces.PIECE_ROWS)) or 1
        first, length = span.first, max(length / sharing + MICROSECOND, counts.settings(self._view).step)
        while first <= span.last:
            yield Span(first, min(first + length - MICROSECOND, span.last))
            first += length
