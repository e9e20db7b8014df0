"""The gate: scores a challenger and its rivals on rows that none of them has seen, and has them judged.

Each model is the compiled file that would be served, and is scored on its own fields.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from clickgate.config.schema import SCORE
from clickgate.errors import ClickgateError
from clickgate.evaluation.candidates import Candidate, Rivals
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.evaluation.judge import judge
from clickgate.evaluation.stored_log import StoredLog
from clickgate.evaluation.suspicions.earlier_holdouts import check_earlier_traffic
from clickgate.evaluation.suspicions.leaks import leak_checks
from clickgate.evaluation.verdict import Check, Verdict
from clickgate.features.tables.pieces import Span
from clickgate.objectives import Objectives, objectives_of
from clickgate.objectives.comparing import Difference
from clickgate.scoring.model import load
from clickgate.scoring.timing import microseconds_per_row
from clickgate.storage.manifest import EARLIER_FILE, MODEL_FILE, PARENT_FILE
from clickgate.training.data.shards import SHARD_ROWS

_SAMPLE_ROWS = 15_000
_SHUFFLED_CELLS, _FEWEST_SHUFFLED = 10_000_000, 1_000
"""Importance scores the rows once for each field, so a model with more fields gets fewer rows."""


def judge_challenger(challenger: Candidate, rivals: Rivals, log: StoredLog) -> tuple[Verdict, pl.DataFrame]:
    """Return the verdict, and an even sample of the holdout with the challenger's scores."""
    manifest, config = challenger.manifest, log.config
    seen_through = max(manifest.seen_through, rivals.seen_through or manifest.seen_through)
    span = log.newest_span(after=seen_through, most_rows=config.split.max_rows)
    holdout, scored = log.holdout(manifest.log_schema, span), _score(challenger, log, span)
    objectives = objectives_of(manifest.log_schema)
    others = {
        role: _predicting(objectives, rival, _score(rival, log, span))
        for role, rival in rivals.compared.items()
    }

    more_checks = leak_checks(log, holdout, challenger, rivals.champion)
    if champion := rivals.compared.get("champion"):
        schema = champion.manifest.log_schema
        theirs = others["champion"], Holdout(log.joined(schema, span), schema)
        more_checks += filter(None, [check_earlier_traffic(log, (scored, holdout), theirs, rivals.champions)])
    if rivals.notes:
        left_out = "champion" if rivals.champion and not champion else None
        more_checks.append(Check.of("rivals", "pass", " ".join(rivals.notes), rival=left_out))
    verdict = judge(
        holdout,
        scored,
        config.gate,
        parent=_score(challenger, log, span, PARENT_FILE) if manifest.stages else None,
        champion=others.get("champion"),
        substitute=others.get("substitute"),
        anchor=others.get("anchor"),
        earlier=_score(challenger, log, span, EARLIER_FILE) if manifest.has_earlier else None,
        more_checks=more_checks,
        seed=config.seed,
    )

    reason = verdict.reason
    if verdict.rows_needed and (wanted := verdict.rows + verdict.rows_needed) > config.split.max_rows:
        reason += f" A holdout has at most split.max_rows rows, so raise that to {wanted:,} as well."
    verdict = verdict.model_copy(
        update={
            "reason": reason,
            "champion": rivals.champion.name if rivals.champion else None,
            "importance": _importance(holdout, scored) if "challenger" in verdict.measures else {},
        }
    )
    if scored.scores is None:
        return verdict, holdout.rows.clear()
    sample = holdout.rows.with_columns(pl.Series(SCORE, scored.scores))
    return verdict, sample.gather_every(max(-(-sample.height // _SAMPLE_ROWS), 1))


def _score(candidate: Candidate, log: StoredLog, span: Span, file: str = MODEL_FILE) -> Contender:
    """Score the holdout with one of a version's compiled models, and time it."""
    name = {PARENT_FILE: "parent", EARLIER_FILE: "before catching up"}.get(file, candidate.name)
    schema, seen_through = candidate.manifest.log_schema, candidate.manifest.seen_through
    rows, workers = log.joined(schema, span), log.features.workers_for(schema)
    try:
        model = load(candidate.read(file), sendable=workers.are_remote)
    except ClickgateError as error:
        return Contender(name, None, seen_through, 0, float("nan"), problem=str(error))
    speed = microseconds_per_row(model, rows) if rows.height else 0.0
    shards = list(workers.map(model.score_objectives, rows.iter_slices(SHARD_ROWS)))
    scores = {
        objective.name: np.concatenate([np.empty(0), *(shard[objective.name] for shard in shards)])
        for objective in model.objectives
    }
    return Contender(
        name,
        scores.pop(model.objectives.main.name),
        seen_through,
        model.weight_bytes,
        speed,
        fields=tuple(field.name for field in model.schema.fields),
        score=model.score,
        further_scores=scores,
    )


def _predicting(objectives: Objectives, rival: Candidate, scored: Contender) -> Contender:
    """The rival without the scores of an objective that has another meaning for the challenger."""
    meanings = {objective.meaning for objective in objectives}
    alike = [one.name for one in objectives_of(rival.manifest.log_schema) if one.meaning in meanings]
    return replace(
        scored, further_scores={name: own for name, own in scored.further_scores.items() if name in alike}
    )


def _importance(holdout: Holdout, challenger: Contender) -> dict[str, Difference]:
    """Each field's importance, or nothing if there are too many fields or too few clicks to tell."""
    rows = min(_SAMPLE_ROWS, _SHUFFLED_CELLS // len(holdout.schema.fields) ** 2)
    if not (challenger.score and holdout.scarcest and rows >= _FEWEST_SHUFFLED):
        return {}
    return Shuffling(holdout, challenger.score, rows).importance()
