"""Answers `/predict` and `/rank`: chooses the version, joins the features, scores and logs."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from starlette.background import BackgroundTasks

from clickgate.config import Config
from clickgate.config.families import ONLINE_FAMILY
from clickgate.config.schema import Field
from clickgate.objectives.metrics import Floats
from clickgate.scoring.model import CompiledModel, Scores
from clickgate.serving import metrics
from clickgate.serving.lineup import LedgerFollower, Lineup, ServedVersion
from clickgate.serving.lookup.features import FeatureLookup
from clickgate.serving.requests import impression_ids, sizes
from clickgate.serving.requests.bodies import Predict, Predictions, Rank, Ranked, Ranking
from clickgate.serving.requests.columns import Columns, held_position, part_of, to_frame
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows
from clickgate.serving.worker.exploration import Draw, chances_of
from clickgate.serving.worker.kept_columns import KeptColumns
from clickgate.serving.worker.logged_rows import ScoredRequest
from clickgate.serving.worker.ordering import blended
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.serving.worker.settings import LiveSettings

_PART_BYTES = 8 << 20

logger = logging.getLogger(__name__)


class Scorer:
    def __init__(
        self,
        now: Callable[[], datetime],
        config: Config,
        follower: LedgerFollower,
        features: FeatureLookup,
        log: PredictionLog | None,
        settings: LiveSettings,
    ) -> None:
        self._now, self._config, self._follower = now, config, follower
        self._features, self._log, self._settings, self._kept = features, log, settings, KeptColumns(settings)
        self._random = np.random.default_rng()
        # A position that its column cannot hold should stop the start, not fail each request.
        held_position(config.log_schema, config.serving.position)

    async def predict(self, body: Predict, size: int, later: BackgroundTasks) -> Predictions:
        rows = RequestRows(body, size, self._now(), self._config)
        served, lineup, unit = self._choose(rows, body)
        if not rows:
            return Predictions([], [], served.name, False)
        scored = await self._score(served, rows, unit, self._kept.of(served, lineup))
        ids = impression_ids.for_rows(rows, served.model.schema.columns.id)
        self._record(ids, scored, None)
        if lineup.shadow:
            later.add_task(self._shadow, lineup.shadow, rows, ids, None)
        several = scored.by_objective if served.model.objectives.further else {}
        objectives = {name: scores.tolist() for name, scores in several.items()}
        return Predictions(scored.scores.tolist(), ids, served.name, scored.joined.degraded, objectives)

    async def rank(self, body: Rank, size: int, later: BackgroundTasks) -> Ranking:
        rows = RequestRows(body, size, self._now(), self._config)
        served, lineup, unit = self._choose(rows, body)
        if not rows:
            return Ranking([], served.name, False)
        config, share = self._settings.config, self._settings.config.serving.explore
        explores = share > 0 and self._random.random() < share
        kept = self._kept.when_exploring(served, lineup) if explores else self._kept.of(served, lineup)
        scored = await self._score(served, rows, unit, kept)
        rank_by = (lineup.canary_rank_by if served.role == "canary" else None) or config.rank_by
        blend = (
            blended(rank_by, scored.by_objective, rows, config.objective_names) if rank_by else scored.scores
        )
        multipliers = np.ones(len(rows))
        if body.multiply_by is not None:
            multipliers *= rows.numbers(body.multiply_by, "multiply_by")
        values = (scored.scores if blend is None else blend) * multipliers
        order, propensities, chances = self._order(scored, values, share, explores=explores)
        returned = min(body.top_k or len(rows), len(rows))
        draw = Draw(chances, values, multipliers, returned) if explores else None
        logged = (order if explores else order[:returned]).tolist()
        ids = impression_ids.for_candidates(rows, served.model.schema.columns.id, logged)
        self._record(ids, replace(scored, propensities=propensities, draw=draw), logged)
        best, ids = logged[:returned], ids[:returned]
        if lineup.shadow:
            later.add_task(self._shadow, lineup.shadow, rows, ids, best)
        ranked = _ranked(body, scored, best, ids, values, propensities)
        return Ranking(ranked, served.name, scored.joined.degraded or blend is None)

    def _order(
        self, scored: ScoredRequest, values: Floats, share: float, *, explores: bool
    ) -> tuple[NDArray[np.intp], Floats, Floats]:
        """The candidates' order, their propensities, and their chances in a request that explores."""
        order, chances = np.argsort(-values, kind="stable"), np.zeros(len(values))
        if share:
            chances = chances_of(values, scored.served.model.information(scored.joined.columns, len(values)))
        propensities = share * chances
        propensities[order[0]] += 1 - share
        if explores:
            first = self._random.choice(len(values), p=chances)
            order = np.concatenate([[first], order[order != first]])
        return order, propensities, chances

    def _choose(self, rows: RequestRows, body: Predict | Rank) -> tuple[ServedVersion, Lineup, str | None]:
        """Return the version that answers, the lineup, and the key that chose between canary and champion."""
        if (lineup := self._follower.lineup) is None:
            problem = "No champion is loaded. If `clickgate status` shows none, promote one."
            raise RequestError(None, problem, 503)
        if lineup.canary is None:
            return lineup.champion, lineup, None
        user = lineup.champion.model.schema.columns.user
        unit = next(filter(None, rows.column(Field(user, "categorical"))), "") if user and rows else ""
        # It is logged with every row, so it must be short.
        if not 0 < len(unit) <= sizes.LONGEST_ID:
            unit = hashlib.blake2b(msgspec.json.encode(unit or body), digest_size=12).hexdigest()
        return lineup.choose(unit.encode()), lineup, unit

    async def _score(
        self, served: ServedVersion, rows: RequestRows, unit: str | None, kept: Sequence[str]
    ) -> ScoredRequest:
        schema = served.model.schema
        rows.require_known_column(schema)
        columns, times = rows.columns(schema), rows.times(schema.columns.time)
        copied = rows.partly_shared_bytes(columns)
        sizes.require_few_copies("only some candidates override", copied * len(rows))
        joined = await self._features.join(served, columns, times, len(rows), rows.received)
        # Rows compete at one position. The log keeps the one that the request gave, for training.
        held = held_position(schema, self._config.serving.position)
        scores = await _scores(served.model, joined.columns | held, len(rows), copied)
        when, unread = [time or rows.received for time in times], rows.texts(kept) if kept else {}
        shared = copied + sizes.shared_size(joined.columns, schema.row_fields)
        if unread:
            shared += sizes.shared_size(unread, [Field(name, "categorical") for name in unread])
            shared += rows.partly_shared_bytes(unread)
        return ScoredRequest(served, rows.route, unit, scores, when, joined, unread, shared)

    def _record(self, ids: list[str], scored: ScoredRequest, places: list[int] | None) -> None:
        if scored.joined.degraded and scored.served.role != "shadow":
            metrics.DEGRADED.inc()
        if self._log:
            self._log.add(ids, scored, places)

    async def _shadow(
        self, shadow: ServedVersion, rows: RequestRows, ids: list[str], best: list[int] | None
    ) -> None:
        try:
            scored = await self._score(shadow, rows, None, ())
            self._record(ids, scored, best)
        except Exception as error:
            metrics.DROPPED.inc(len(ids))
            logger.warning("The shadow %s could not score a request: %s", shadow.name, error)


def _ranked(
    body: Rank, scored: ScoredRequest, best: list[int], ids: list[str], values: Floats, propensities: Floats
) -> list[Ranked]:
    """The reply's candidates, which are those at the places `best`."""
    candidates = map(body.candidates.__getitem__, best)
    parts: list[Any] = [best, scored.scores[best].tolist(), ids, candidates, values[best].tolist()]
    parts.append(propensities[best].tolist())
    if scored.served.model.objectives.further:
        by_candidate = zip(*(scores[best].tolist() for scores in scored.by_objective.values()), strict=True)
        parts.append(dict(zip(scored.by_objective, own, strict=True)) for own in by_candidate)
    return list(map(Ranked, *parts))


async def _scores(model: CompiledModel, columns: Columns, rows: int, copied_bytes: int) -> Scores:
    """Score the rows in parts, since each row also takes `copied_bytes` for its copy of the context."""
    step = min(max(_PART_BYTES // max(copied_bytes, 1), 1), sizes.PART_ROWS)
    # A hashed model makes a frame of its columns, and `to_frame` converts lists in a fraction of the time.
    fields = model.schema.fields if model.family == ONLINE_FAMILY else ()
    lists = [f for f in fields if f.kind not in ("numeric", "categorical") and len(columns[f.name]) > 1]
    scores = []
    for first in range(0, rows, step):
        if first:
            await asyncio.sleep(0)  # Other callers are answered in between.
        some: dict[str, Any] = part_of(columns, slice(first, first + step)) if rows > step else columns
        count = min(step, rows - first)
        if lists:
            some = {**some, **to_frame(some, lists, count).to_dict()}
        scores.append(model.score_objectives_of_columns(some, count))
    return (
        {name: np.concatenate([part[name] for part in scores]) for name in scores[0]}
        if scores[1:]
        else scores[0]
    )
