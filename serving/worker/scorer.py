"""Answers `/predict` and `/rank`: chooses the version, joins the features, scores and logs."""

import hashlib
import logging

import msgspec
import numpy as np
from starlette.background import BackgroundTasks

from clickgate.config.schema import Field
from clickgate.serving import metrics
from clickgate.serving.lineup import LedgerFollower, Served
from clickgate.serving.lookup.features import FeatureLookup
from clickgate.serving.requests import impression_ids
from clickgate.serving.requests.bodies import Predict, Predictions, Rank, Ranked, Ranking
from clickgate.serving.requests.columns import held_position
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows
from clickgate.serving.worker.logged_rows import Scored
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.storage.workspace import Workspace

logger = logging.getLogger(__name__)


class Scorer:
    def __init__(
        self,
        workspace: Workspace,
        follower: LedgerFollower,
        features: FeatureLookup,
        log: PredictionLog | None,
    ) -> None:
        self._workspace, self._follower, self._features, self._log = workspace, follower, features, log
        # A position that its column cannot hold should stop the start, not fail each request.
        held_position(workspace.config.log_schema, workspace.config.serving.position)

    async def predict(self, body: Predict, later: BackgroundTasks) -> Predictions:
        rows = RequestRows(body, self._workspace)
        served, shadow, unit = self._choose(rows, body)
        if not rows:
            return Predictions([], [], served.name, False)
        scored = await self._score(served, rows, unit)
        ids = impression_ids.for_rows(rows, served.model.schema.columns.id)
        self._record(ids, scored, None)
        later.add_task(self._shadow, shadow, rows, ids, None)
        return Predictions(scored.scores.tolist(), ids, served.name, scored.joined.degraded)

    async def rank(self, body: Rank, later: BackgroundTasks) -> Ranking:
        rows = RequestRows(body, self._workspace)
        served, shadow, unit = self._choose(rows, body)
        if not rows:
            return Ranking([], served.name, False)
        scored = await self._score(served, rows, unit)
        values = scored.scores if body.multiply_by is None else scored.scores * rows.factors(body.multiply_by)
        best = np.argsort(-values, kind="stable")[: body.top_k].tolist()
        ids = impression_ids.for_candidates(rows, served.model.schema.columns.id, best)
        self._record(ids, scored, best)
        later.add_task(self._shadow, shadow, rows, ids, best)
        ranked = map(Ranked, best, scored.scores[best].tolist(), ids, map(body.candidates.__getitem__, best))
        return Ranking(list(ranked), served.name, scored.joined.degraded)

    def _choose(self, rows: RequestRows, body: Predict | Rank) -> tuple[Served, Served | None, str | None]:
        """The version that answers, the shadow, and what chose: the first user, or else the whole request."""
        if (lineup := self._follower.lineup) is None:
            problem = "No champion is loaded. If `clickgate status` shows none, promote one."
            raise RequestError(None, problem, 503)
        if lineup.canary is None:
            return lineup.champion, lineup.shadow, None
        user = lineup.champion.model.schema.columns.user
        first = user and rows and next(filter(None, rows.column(Field(user, "categorical"))), None)
        unit = first or hashlib.blake2b(msgspec.json.encode(body), digest_size=12).hexdigest()
        return lineup.choose(unit.encode()), lineup.shadow, unit

    async def _score(self, served: Served, rows: RequestRows, unit: str | None = None) -> Scored:
        schema = served.model.schema
        rows.require_known_column(schema)
        columns, times = rows.columns(schema), rows.times(schema.columns.time)
        joined = await self._features.join(served, columns, times, len(rows), rows.received)
        # Rows compete at one position. The log keeps the one that the request gave, for training.
        held = held_position(schema, self._workspace.config.serving.position)
        scores = served.model.score_columns(joined.columns | held, len(rows))
        most = self._workspace.config.serving.unread_columns if served.role != "shadow" else 0
        when, unread = [time or rows.received for time in times], rows.unread(served.read_names, most)
        return Scored(served, rows.route, unit, scores, when, joined, unread)

    def _record(self, ids: list[str], scored: Scored, places: list[int] | None) -> None:
        if scored.joined.degraded and scored.served.role != "shadow":
            metrics.DEGRADED.inc()
        if self._log:
            self._log.add(ids, scored, places)

    async def _shadow(
        self, shadow: Served | None, rows: RequestRows, ids: list[str], best: list[int] | None
    ) -> None:
        if shadow is None:
            return
        try:
            scored = await self._score(shadow, rows)
            self._record(ids, scored, best)
        except Exception as error:
            metrics.DROPPED.inc(len(ids))
            logger.warning("The shadow %s could not score a request: %s", shadow.name, error)
