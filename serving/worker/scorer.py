"""Answers `/predict` and `/rank`: chooses the version, joins the features, scores and logs."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray
from starlette.background import BackgroundTasks

from clickgate.config.families import ONLINE_FAMILY
from clickgate.config.schema import Field
from clickgate.scoring.model import CompiledModel
from clickgate.serving import metrics
from clickgate.serving.lineup import LedgerFollower, Lineup, Served
from clickgate.serving.lookup.features import FeatureLookup
from clickgate.serving.requests import impression_ids, sizes
from clickgate.serving.requests.bodies import Predict, Predictions, Rank, Ranked, Ranking
from clickgate.serving.requests.columns import Columns, held_position, part_of, to_frame
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows
from clickgate.serving.worker.kept_columns import KeptColumns
from clickgate.serving.worker.logged_rows import Scored
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.storage.workspace import Workspace

_PART_BYTES = 8 << 20

logger = logging.getLogger(__name__)


class Scorer:
    def __init__(
        self,
        workspace: Workspace,
        follower: LedgerFollower,
        features: FeatureLookup,
        log: PredictionLog | None,
        kept: KeptColumns,
    ) -> None:
        self._workspace, self._follower, self._features, self._log = workspace, follower, features, log
        self._kept = kept
        # A position that its column cannot hold should stop the start, not fail each request.
        held_position(workspace.config.log_schema, workspace.config.serving.position)

    async def predict(self, body: Predict, size: int, later: BackgroundTasks) -> Predictions:
        rows = RequestRows(body, size, self._workspace)
        served, lineup, unit = self._choose(rows, body)
        if not rows:
            return Predictions([], [], served.name, False)
        scored = await self._score(served, rows, unit, self._kept.of(served, lineup))
        ids = impression_ids.for_rows(rows, served.model.schema.columns.id)
        self._record(ids, scored, None)
        if lineup.shadow:
            later.add_task(self._shadow, lineup.shadow, rows, ids, None)
        return Predictions(scored.scores.tolist(), ids, served.name, scored.joined.degraded)

    async def rank(self, body: Rank, size: int, later: BackgroundTasks) -> Ranking:
        rows = RequestRows(body, size, self._workspace)
        served, lineup, unit = self._choose(rows, body)
        if not rows:
            return Ranking([], served.name, False)
        scored = await self._score(served, rows, unit, self._kept.of(served, lineup))
        values = scored.scores if body.multiply_by is None else scored.scores * rows.factors(body.multiply_by)
        best = np.argsort(-values, kind="stable")[: body.top_k].tolist()
        ids = impression_ids.for_candidates(rows, served.model.schema.columns.id, best)
        self._record(ids, scored, best)
        if lineup.shadow:
            later.add_task(self._shadow, lineup.shadow, rows, ids, best)
        ranked = map(Ranked, best, scored.scores[best].tolist(), ids, map(body.candidates.__getitem__, best))
        return Ranking(list(ranked), served.name, scored.joined.degraded)

    def _choose(self, rows: RequestRows, body: Predict | Rank) -> tuple[Served, Lineup, str | None]:
        """The version that answers, its lineup, and what chose: the first user, or else the whole request."""
        if (lineup := self._follower.lineup) is None:
            problem = "No champion is loaded. If `clickgate status` shows none, promote one."
            raise RequestError(None, problem, 503)
        if lineup.canary is None:
            return lineup.champion, lineup, None
        user = lineup.champion.model.schema.columns.user
        first = user and rows and next(filter(None, rows.column(Field(user, "categorical"))), None)
        # It is logged with every row, so it must be short.
        is_short = first and len(first) <= sizes.LONGEST_ID
        unit = (
            first
            if is_short
            else hashlib.blake2b(msgspec.json.encode(first or body), digest_size=12).hexdigest()
        )
        return lineup.choose(unit.encode()), lineup, unit

    async def _score(
        self, served: Served, rows: RequestRows, unit: str | None, kept: Sequence[str]
    ) -> Scored:
        schema = served.model.schema
        rows.require_known_column(schema)
        columns, times = rows.columns(schema), rows.times(schema.columns.time)
        joined = await self._features.join(served, columns, times, len(rows), rows.received)
        shared = rows.partly_shared_bytes + sizes.shared_size(joined.columns, schema.row_fields)
        if shared * len(rows) > sizes.MOST_CONTEXT_BYTES:
            problem = f"its size times the number of candidates is over {sizes.MOST_CONTEXT_BYTES:,} bytes"
            raise RequestError("context", problem, 413)
        # Rows compete at one position. The log keeps the one that the request gave, for training.
        held = held_position(schema, self._workspace.config.serving.position)
        scores = await _scores(served.model, joined.columns | held, len(rows), shared)
        when, before = [time or rows.received for time in times], rows.partly_shared_bytes
        unread = rows.texts(kept) if kept else {}
        if unread:
            shared += sizes.shared_size(unread, [Field(name, "categorical") for name in unread])
            shared += rows.partly_shared_bytes - before
        return Scored(served, rows.route, unit, scores, when, joined, unread, shared)

    def _record(self, ids: list[str], scored: Scored, places: list[int] | None) -> None:
        if scored.joined.degraded and scored.served.role != "shadow":
            metrics.DEGRADED.inc()
        if self._log:
            self._log.add(ids, scored, places)

    async def _shadow(
        self, shadow: Served, rows: RequestRows, ids: list[str], best: list[int] | None
    ) -> None:
        try:
            scored = await self._score(shadow, rows, None, ())
            self._record(ids, scored, best)
        except Exception as error:
            metrics.DROPPED.inc(len(ids))
            logger.warning("The shadow %s could not score a request: %s", shadow.name, error)


async def _scores(
    model: CompiledModel, columns: Columns, rows: int, shared_bytes: int
) -> NDArray[np.float64]:
    """Scored in parts, so that the memory taken does not grow with the rows times what they share."""
    step = min(max(_PART_BYTES // max(shared_bytes, 1), 1), sizes.PART_ROWS)
    if rows <= step:
        return model.score_columns(columns, rows)
    scores = []
    for first in range(0, rows, step):
        some, count = part_of(columns, slice(first, first + step)), min(step, rows - first)
        if model.family == ONLINE_FAMILY:  # It needs a frame, and this one converts a shared cell only once.
            scores.append(model.score(to_frame(some, model.schema.fields, count)))
        else:
            scores.append(model.score_columns(some, count))
        await asyncio.sleep(0)  # Other callers are answered in between.
    return np.concatenate(scores)
