"""Tells a time that cannot be right from one that is merely old. One such row would move every split."""

from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config import Config
from clickgate.config.values import format_duration
from clickgate.storage import extents, partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

_FURTHEST_AHEAD = timedelta(days=1)
_UNSET_BEFORE = datetime(1971, 1, 1, tzinfo=UTC)
"""A zero, or seconds taken for milliseconds, lands in 1970."""
_ROWS_OF_A_PERIOD, _ROWS_OF_A_FILE = 100, 10
"""This many rows together are a stretch of history. Fewer will do if they are most of their file."""
_SHARE_OF_A_CONVENTION = 0.1
_LONGEST_GAP = timedelta(days=100_000)
_WAY_OUT = "If it is right, set source.max_time_gap to null and replay the batch"
_SIDE_WAY_OUT = "If it is right, set source.max_time_gap to null and deliver the row again"

Span = tuple[datetime, datetime]
_ALL_TIME = datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 1, 1, tzinfo=UTC)


class TimeScreen:
    """Judges one batch's times, chunk after chunk."""

    def __init__(self, storage: Storage, config: Config, kind: str) -> None:
        self._storage, self._config, self._kind = storage, config, kind
        self._is_side_table = not partitions.has_ids(kind)
        self._is_log = kind in (partitions.LOG, partitions.IMPRESSIONS)
        self._believed: list[Span] = []
        self._rows = 0
        self.asked: dict[Span, bool] = {}
        """What the ledger was asked. The verdicts hold for as long as `is_stored` gives these answers."""

    def reasons(self, times: pl.Series) -> pl.Series:
        """For each time, why it is not believed, or null."""
        reasons = pl.repeat(None, len(times), dtype=pl.String, eager=True)
        gap, known = self._config.source.max_time_gap, times.drop_nulls().sort()
        if gap is None or known.is_empty():
            return reasons
        self._rows += len(known)
        gap, unset = min(gap, _LONGEST_GAP), known < _UNSET_BEFORE
        doubted = [(span, "lies in the future") for span in self._future(known, gap)]
        # In a side table 1970 can be a way to say "from the beginning".
        if unset.any() and not (self._is_side_table and unset.sum() >= _SHARE_OF_A_CONVENTION * len(known)):
            doubted.append(((known[0], known.filter(unset)[-1]), "lies in 1970, as unset times do"))
        for span, _ in doubted:
            known = known.filter(~known.is_between(*span))
        for span, rows in _stretches(known, gap):
            if not self._is_log or self._is_history(span, rows, gap):
                self._believed.append(span)
            else:
                doubted.append((span, f"lies more than {format_duration(gap)} from all other rows"))
        way_out = _SIDE_WAY_OUT if self._is_side_table else _WAY_OUT
        for span, why in doubted:
            places = (times.is_between(*span) & reasons.is_null()).arg_true()
            shown = times.gather(places).dt.strftime("%Y-%m-%d %H:%M:%S")
            reasons = reasons.clone().scatter(places, "the time " + shown + f" {why}. {way_out}")
        return reasons

    def _future(self, known: pl.Series, gap: timedelta) -> list[Span]:
        """The spans that lie in the future. Rows that follow on from the present pass as simulated."""
        present, reach = self._storage.now(), _FURTHEST_AHEAD
        if self._config.clock == "simulated" or self._is_side_table:
            # A simulation may be ingested ahead of its clock, and a side table may announce a change.
            present, reach = max(present, datetime.now(UTC)), gap
        return [
            span
            for span, _ in _stretches(known.filter(known > present), reach)
            if span[0] - present > reach and not self._has_neighbours(span, reach)
        ]

    def _is_history(self, span: Span, rows: int, gap: timedelta) -> bool:
        if rows >= _ROWS_OF_A_PERIOD or self._has_neighbours(span, gap):
            return True
        is_first = not self._ask(_ALL_TIME)
        is_current = abs(self._storage.now() - span[1]) <= gap
        return 2 * rows > self._rows and (rows >= _ROWS_OF_A_FILE or is_first or is_current)

    def _has_neighbours(self, span: Span, reach: timedelta) -> bool:
        since, until = span[0] - reach, span[1] + reach
        if any(first <= until and last >= since for first, last in self._believed):
            return True
        return self._ask((since, until))

    def _ask(self, span: Span) -> bool:
        self.asked[span] = is_stored(self._storage.ledger, self._kind, span)
        return self.asked[span]


def is_stored(ledger: Ledger, kind: str, span: Span) -> bool:
    """Whether a partition begins or ends within `span`. One stray row makes a partition cover decades."""
    return extents.has_an_end_within(ledger, kind, *span)


def _stretches(times: pl.Series, gap: timedelta) -> list[tuple[Span, int]]:
    """Cut sorted times where two lie over `gap` apart. Gives each span with its rows, the fullest first."""
    time = pl.col("time")
    stretches = (
        times.to_frame("time")
        .group_by((time.diff() > gap).fill_null(False).cum_sum().alias("stretch"))
        .agg(first=time.min(), last=time.max(), rows=pl.len())
        .sort("rows", "first", descending=True)
    )
    return [((first, last), rows) for _, first, last, rows in stretches.rows()]
