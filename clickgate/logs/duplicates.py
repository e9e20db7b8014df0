"""Tells rows whose id is already stored, or came earlier in the same batch, from new ones."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.logs import partitions
from clickgate.storage.workspace import Workspace

CLICKED = "clicked"

_Hashes = NDArray[np.uint64]


class SeenIds:
    """Holds 128 bits of hash an id, in memory only. A partition is read once a row comes near it in time."""

    def __init__(
        self, workspace: Workspace, stored: Sequence[partitions.Partition], window: timedelta
    ) -> None:
        self._workspace, self._unread, self._window = workspace, list(stored), window
        self._runs: list[tuple[_Hashes, _Hashes]] = []

    def new_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        self._read_partitions_near(rows)
        rows = rows.filter(_identity(rows.columns).is_first_distinct())
        order, high, low = _sorted_hashes(rows.select(_identity(rows.columns)).to_series())
        seen = np.zeros(rows.height, dtype=bool)
        for known_high, known_low in self._runs:
            places = np.searchsorted(known_high, high).clip(max=len(known_high) - 1)
            seen[order[(known_high[places] == high) & (known_low[places] == low)]] = True
        self._remember(high, low)
        return rows.filter(~seen)

    def _read_partitions_near(self, rows: pl.DataFrame) -> None:
        near, self._unread = self._unread, []
        if TIME in rows.columns:
            first, last = rows.select(first=pl.col(TIME).min(), last=pl.col(TIME).max()).row(0)
            self._unread = [p for p in near if max(p.first_time - last, first - p.last_time) > self._window]
        for partition in set(near).difference(self._unread):
            stored = partitions.scan(self._workspace, partition)
            ids = stored.select(_identity(stored.collect_schema().names())).collect().to_series()
            self._remember(*_sorted_hashes(ids)[1:])

    def _remember(self, high: _Hashes, low: _Hashes) -> None:
        # Merging runs of like size keeps their number, and so the cost of a look-up, logarithmic.
        while self._runs and len(self._runs[-1][0]) <= len(high):
            high, low = (np.concatenate(pair) for pair in zip(self._runs.pop(), (high, low), strict=True))
            order = np.argsort(high, kind="stable")
            high, low = high[order], low[order]
        self._runs.append((high, low))


def _identity(columns: list[str]) -> pl.Expr:
    """Feedback may say of one impression that it was shown, and then that it was clicked."""
    is_feedback = CLICKED in columns and LABEL not in columns
    return pl.concat_str(ID, CLICKED, separator=" ") if is_feedback else pl.col(ID)


def _sorted_hashes(ids: pl.Series) -> tuple[NDArray[np.intp], _Hashes, _Hashes]:
    high, low = ids.hash(1).to_numpy(), ids.hash(2).to_numpy()
    order = np.argsort(high)
    return order, high[order], low[order]
