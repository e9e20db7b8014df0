"""Served rows on their way into the prediction log."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from operator import itemgetter

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.logs.cells import TIME_TYPE
from clickgate.logs.json_cells import Column
from clickgate.logs.unread import packed
from clickgate.serving import metrics
from clickgate.serving.lineup import Served
from clickgate.serving.lookup.features import Joined
from clickgate.serving.requests.columns import Columns, pick, spread, to_frame

_LONGEST_UNREAD_CELL = 4_096


@dataclass(frozen=True, slots=True)
class Scored:
    """A request's rows as one version scored them."""

    served: Served
    route: str
    unit: str | None
    """What sent the request to the canary or the champion, while there is a canary."""
    scores: NDArray[np.float64]
    times: list[datetime]
    joined: Joined
    unread: Columns
    """The cells that the version does not read, as they were sent."""


class LoggedRows:
    """One version's, by column. Objects kept for each request would stall the garbage collector."""

    def __init__(self, served: Served) -> None:
        self._served = served
        self._features: Columns = {name: [] for name, _ in served.model.schema.row_fields}
        self._others: Columns = defaultdict(list)
        self._times: list[datetime] = []
        self._repeats: list[int] = []
        """A time is slow to convert, and most requests have just one for all their rows."""
        self._unread: list[tuple[int, int, Columns]] = []

    def add(self, ids: list[str], scored: Scored, places: Sequence[int] | None) -> None:
        """The rows at `places`, or all of them."""
        joined, others, count = scored.joined, self._others, len(ids)
        places = range(count) if places is None else places
        picked = itemgetter(*places) if count > 1 else itemgetter(slice(places[0], places[0] + 1))
        columns = [joined.columns[name] for name in self._features]
        columns += joined.ages, [joined.degraded], [scored.route], [scored.unit]
        kept = (*self._features.values(), *(others[name] for name in ("age", "degraded", "route", "unit")))
        for own, cells in zip(kept, columns, strict=True):
            own += cells * count if len(cells) == 1 else picked(cells)
        if scored.unread:
            unread = {name: pick(cells, places) for name, cells in scored.unread.items()}
            self._unread.append((len(others[ID]), count, unread))
        others[ID] += ids
        others[SCORE] += picked(scored.scores.tolist())
        self._times += (times := pick(scored.times, places))
        self._repeats += repeat(count // len(times), len(times))

    def frame(self) -> pl.DataFrame:
        served, others, rows = self._served, self._others, len(self._others[ID])
        return pl.DataFrame(
            [
                pl.Series(ID, others[ID], pl.String),
                pl.Series(TIME, self._times, TIME_TYPE).gather(
                    np.arange(len(self._times)).repeat(self._repeats)
                ),
                pl.Series("_version", [served.name] * rows),
                pl.Series("_role", [served.role] * rows),
                pl.Series("_route", others["route"]),
                pl.Series("_unit", others["unit"], pl.String),
                pl.Series(SCORE, others[SCORE], pl.Float64),
                pl.Series("_degraded", others["degraded"]),
                pl.Series("_feature_age", others["age"], pl.Float64).fill_nan(None),
                self._unread_column(rows),
                *to_frame(self._features, served.model.schema.row_fields, rows),
            ]
        )

    def _unread_column(self, rows: int) -> pl.Series:
        places: list[int] = []
        names: list[str] = []
        texts: Column = []
        for first, count, columns in self._unread:
            for name, cells in columns.items():
                places += range(first, first + count)
                names += [name] * count
                texts += spread(list(map(_as_text, cells)), count)
        return packed(places, names, texts, rows)


def _as_text(cell: object) -> str | None:
    """A list becomes JSON, which is one of the ways in which logs write it."""
    text = cell if cell is None or isinstance(cell, str) else msgspec.json.encode(cell).decode()
    if text is not None and len(text) > _LONGEST_UNREAD_CELL:
        metrics.UNKEPT.inc()
        return None
    return text
