"""Answers `/predict` and `/rank`: chooses the version, joins the features, scores and logs."""

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clickgate.config.schema import Field, Schema
from clickgate.errors import InputError
from clickgate.logs import json_cells
from clickgate.serving import metrics
from clickgate.serving.lineup import Lineup, Served
from clickgate.serving.lookup.features import Features, Joined
from clickgate.serving.requests.bodies import Predict, Predictions, Rank, Ranked, Ranking
from clickgate.serving.requests.columns import Columns, pick, spread
from clickgate.serving.requests.rows import Rows
from clickgate.serving.worker.prediction_log import Entry, PredictionLog
from clickgate.storage.workspace import Workspace

Afterwards = Callable[[], Awaitable[None]] | None
"""Work that waits until the reply has been sent."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Request:
    route: str
    rows: Rows
    now: datetime


@dataclass(frozen=True, slots=True)
class _Scored:
    served: Served
    scores: NDArray[np.floating]
    times: list[datetime | None]
    joined: Joined


class Scorer:
    def __init__(self, workspace: Workspace, features: Features | None, log: PredictionLog | None) -> None:
        """Without `features`, rows are scored exactly as they come, position included."""
        self._workspace, self._features, self._log = workspace, features, log
        self._config = config = workspace.config
        if config.columns.position in config.columns.numeric:
            try:
                json_cells.read("numeric", [config.serving.position])
            except json_cells.CellError as error:
                raise InputError(f"serving.position: {error}, yet columns.position is numeric.") from None

    async def predict(self, lineup: Lineup, body: Predict, content: bytes) -> tuple[Predictions, Afterwards]:
        request = _Request("predict", Rows("rows", body.rows, {}, self._config.source), self._workspace.now())
        served = _choose(lineup, request.rows, content)
        if not body.rows:
            return Predictions([], [], served.name, False), None
        scored = await self._score(served, request)
        ids = _impression_ids(request.rows, served.model.schema, None)
        reply = Predictions(scored.scores.tolist(), ids, served.name, scored.joined.degraded)
        return reply, self._finish(lineup, request, scored, ids, None)

    async def rank(self, lineup: Lineup, body: Rank, content: bytes) -> tuple[Ranking, Afterwards]:
        request = _Request(
            "rank",
            Rows("candidates", body.candidates, body.context, self._config.source),
            self._workspace.now(),
        )
        served = _choose(lineup, request.rows, content)
        if not body.candidates:
            return Ranking([], served.name, False), None
        scored = await self._score(served, request)
        order = np.argsort(-scored.scores, kind="stable")[: body.top_k]
        best = order.tolist()
        ids = _impression_ids(request.rows, served.model.schema, best)
        ranked = map(Ranked, best, scored.scores[order].tolist(), ids, map(body.candidates.__getitem__, best))
        reply = Ranking(list(ranked), served.name, scored.joined.degraded)
        return reply, self._finish(lineup, request, scored, ids, best)

    async def _score(self, served: Served, request: _Request) -> _Scored:
        schema, rows = served.model.schema, request.rows
        columns = rows.columns((*schema.log_fields, *schema.store_fields), schema.columns.multi_separator)
        times: list[datetime | None] = rows.times(schema.columns.time) if self._features else [None]
        if self._features is not None and schema.store_fields:
            joined = await self._features.join(served, columns, times, len(rows), request.now)
        else:
            joined = Joined(columns)
        scores = served.model.score_columns(joined.columns | self._held_position(schema), len(rows))
        return _Scored(served, scores, times, joined)

    def _held_position(self, schema: Schema) -> Columns:
        """Rows compete at one position. The log keeps the one that a request gave, for training."""
        name = schema.columns.position
        if name is None or self._features is None:
            return {}
        return {name: json_cells.read(dict(schema.fields)[name], [self._config.serving.position])}

    def _finish(
        self, lineup: Lineup, request: _Request, scored: _Scored, ids: list[str], returned: list[int] | None
    ) -> Afterwards:
        if scored.joined.degraded:
            metrics.DEGRADED.inc()
        self._record(request, scored, ids, returned)
        return partial(self._shadow, lineup.shadow, request, ids, returned) if lineup.shadow else None

    async def _shadow(
        self, shadow: Served, request: _Request, ids: list[str], returned: list[int] | None
    ) -> None:
        try:
            self._record(request, await self._score(shadow, request), ids, returned)
        except Exception as error:
            metrics.DROPPED.inc(len(ids))
            logger.warning("The shadow %s could not score a request: %s", shadow.name, error)

    def _record(self, request: _Request, scored: _Scored, ids: list[str], returned: list[int] | None) -> None:
        if self._log is None:
            return
        columns, ages, degraded = scored.joined.columns, scored.joined.ages, scored.joined.degraded
        times, scores = scored.times, scored.scores
        if returned is not None:
            columns = {name: pick(column, returned) for name, column in columns.items()}
            ages, times, scores = pick(ages, returned), pick(times, returned), scores[returned]
        stamps = [time or request.now for time in times]
        self._log.add(
            Entry(scored.served, request.route, ids, stamps, scores.tolist(), columns, ages, degraded)
        )


def _choose(lineup: Lineup, rows: Rows, content: bytes) -> Served:
    """A reply names one version, so the request's first user decides; without one, the whole request does."""
    if lineup.canary is None:
        return lineup.champion
    user = lineup.champion.model.schema.columns.user
    first = user and rows and next(filter(None, rows.column(Field(user, "categorical"))), None)
    return lineup.choose(first.encode() if first else content)


def _impression_ids(rows: Rows, schema: Schema, returned: Sequence[int] | None) -> list[str]:
    count = len(rows if returned is None else returned)
    given = rows.column(Field(schema.columns.id, "categorical")) if schema.columns.id else [None]
    prefix = os.urandom(12).hex()
    if len(given) < len(rows):
        # One id in the context cannot name several impressions, so each gets its candidate's index.
        return [f"{given[0] or prefix}-{place}" for place in returned or range(count)]
    own = spread(pick(given, returned), count) if returned else given
    return [id_ or f"{prefix}-{place}" for place, id_ in enumerate(own)]
