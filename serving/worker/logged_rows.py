"""Collects served rows and turns them into frames for the prediction log."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from operator import itemgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.ingestion.stored.as_served import VIEWS
from clickgate.ingestion.stored.unread import packed
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.ingestion.values.json_cells import Column
from clickgate.labels.served.traffic import CHANCE, DRAW, MULTIPLIER, PROPENSITY, RETURNED, VALUE
from clickgate.scoring.model import Scores
from clickgate.serving.lineup import ServedVersion
from clickgate.serving.lookup.features import JoinedRequest
from clickgate.serving.requests.columns import Columns, pick, spread, to_frame
from clickgate.serving.requests.sizes import VALUE_BYTES, size_of
from clickgate.serving.worker.exploration import Draw

_OF_A_DRAW = (DRAW, CHANCE, VALUE, MULTIPLIER, RETURNED)
_NOTES_BYTES = 200
"""About what a row takes besides its cells: its id, time, version, score and so on."""


@dataclass(frozen=True, slots=True)
class ScoredRequest:
    """A request's rows as one version scored them."""

    served: ServedVersion
    route: str
    unit: str | None
    """While there is a canary, this is the key that chose the version: the user or a hash of the body."""
    by_objective: Scores
    times: list[datetime]
    joined: JoinedRequest
    unread: Columns
    """The cells that are logged although the version does not read them, as text."""
    shared_bytes: int
    """What each row takes for the cells that it shares with the others, such as the context's."""
    propensities: NDArray[np.float64] | None = None
    """In `/rank`, each candidate's probability of coming first."""
    draw: Draw | None = None

    @property
    def scores(self) -> NDArray[np.float64]:
        """The main objective's. Monitoring gets the others' by scoring the logged features."""
        return self.by_objective[self.served.model.objective.name]


class LoggedRows:
    """Collects one version's rows by column. An object for each request would stall the collector."""

    def __init__(self, served: ServedVersion) -> None:
        self.served, self.size = served, 0
        """The size is about what `frame` takes, in bytes."""
        self._features: Columns = {name: [] for name, _ in served.model.schema.row_fields}
        self._others: Columns = defaultdict(list)
        self._times: list[datetime] = []
        self._repeats: list[int] = []
        """A time is slow to convert, and most requests have just one for all their rows."""
        self._unread: list[tuple[int, int, Columns]] = []

    def __len__(self) -> int:
        return len(self._others[ID])

    def add(self, ids: list[str], scored: ScoredRequest, places: Sequence[int]) -> int:
        """Add the request's rows at `places`, and return the bytes that they add to `size`."""
        joined, others, count = scored.joined, self._others, len(ids)
        picked = itemgetter(*places) if count > 1 else itemgetter(slice(places[0], places[0] + 1))
        size = (scored.shared_bytes + _NOTES_BYTES + VALUE_BYTES * len(self._features)) * count
        fields = self.served.model.schema.row_fields
        for (name, kind), own in zip(fields, self._features.values(), strict=True):
            if len(cells := joined.columns[name]) == 1:
                own += cells * count
            else:
                own += (cells := picked(cells))
                size += 0 if kind == "numeric" else size_of(kind, cells)
        notes: Columns = {
            "age": joined.ages,
            "degraded": [joined.degraded],
            "route": [scored.route],
            "unit": [scored.unit],
        }
        for name, cells in notes.items():
            others[name] += cells * count if len(cells) == 1 else picked(cells)
        if scored.unread:
            unread = {name: pick(cells, places) for name, cells in scored.unread.items()}
            self._unread.append((len(others[ID]), count, unread))
            size += sum(size_of("categorical", cells) for cells in unread.values())
        others[PROPENSITY] += (
            [None] * count if scored.propensities is None else picked(scored.propensities.tolist())
        )
        if draw := scored.draw:
            for name, numbers in (
                (CHANCE, draw.chances),
                (VALUE, draw.values),
                (MULTIPLIER, draw.multipliers),
            ):
                others[name] += picked(numbers.tolist())
            others[DRAW] += [os.urandom(8).hex()] * count
            others[RETURNED] += (turn < draw.returned for turn in range(count))
        others[ID] += ids
        others[SCORE] += picked(scored.scores.tolist())
        self._times += (times := pick(scored.times, places))
        self._repeats += repeat(count // len(times), len(times))
        self.size += (size := size + sum(map(len, ids)))
        return size

    def frame(self) -> pl.DataFrame:
        served, others, rows = self.served, self._others, len(self._others[ID])
        views = f",{','.join(view.name for view in served.views)},"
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
                pl.Series(VIEWS, [views] * rows, pl.String).set(pl.Series(others["degraded"]), None),
                pl.Series(PROPENSITY, others[PROPENSITY], pl.Float64),
                *(pl.Series(name, others[name]) for name in _OF_A_DRAW if name in others),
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
                texts += spread(cells, count)
        return packed(places, names, texts, rows)
