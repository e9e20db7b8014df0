"""The checks that come before any comparison: usable scores, a usable holdout, size and speed."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from clickgate.config.gate import Gate
from clickgate.config.schema import TIME
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.verdict import Check, CheckKind, Role

_ASSUMED_CLICK_RATE = 0.05
"""For estimating the rows needed while there are none to go by."""


def score_problem(holdout: Holdout, contender: Contender) -> str | None:
    if contender.scores is None or contender.problem:
        return f"cannot be read: {(contender.problem or 'it gave no scores').rstrip('.')}"
    scores = np.asarray(contender.scores)
    if scores.shape != (holdout.rows.height,):
        return f"gave {scores.size:,} scores for {holdout.rows.height:,} rows"
    if not np.isfinite(scores).all():
        return f"gave NaN or infinity for {(~np.isfinite(scores)).sum():,} rows"
    if holdout.task.predicts_clicks and ((scores < 0) | (scores > 1)).any():
        return "gave scores that are not probabilities"
    return None


def sound_scores(holdout: Holdout, contenders: Mapping[Role, Contender]) -> Check:
    problems = [
        f"The {role} ({contender.name}) {problem}."
        for role, contender in contenders.items()
        if (problem := score_problem(holdout, contender))
    ]
    if problems:
        return Check.of("scores", "fail", " ".join(problems))
    return Check.of("scores", "pass", "Every model was read and scored every row.")


def sound_holdout(holdout: Holdout, contenders: Mapping[Role, Contender], settings: Gate) -> Check:
    if fault := _label_fault(holdout) or _overlap(holdout, contenders):
        return Check.of("holdout", "fail", fault)
    if holdout.further:
        return _enough_of_a_further_objective(holdout, settings)
    by_user = settings.measure == "grouped_auc"
    if by_user and (holdout.schema.columns.user is None or not holdout.task.predicts_clicks):
        detail = "gate.measure is AUC by user, but this version was not trained on clicks with columns.user."
        return Check.of("holdout", "fail", detail)
    rows, scarcest = holdout.rows.height, holdout.scarcest_by_user if by_user else holdout.scarcest
    if holdout.task.predicts_clicks:
        found = f"{rows:,} rows and {int((holdout.labels > 0.5).sum()):,} clicks"
        wanted = f"{settings.min_clicks} clicks and as many non-clicks"
        wanted += f" of the same users, and there are {scarcest:,}" if by_user else ""
        rate = max(scarcest, 1) / rows if rows else _ASSUMED_CLICK_RATE
    else:
        found, wanted, rate = f"{rows:,} rows", f"{2 * settings.min_clicks} rows", 0.5
    if scarcest >= settings.min_clicks:
        return Check.of("holdout", "pass", f"{found}, all later than any model has seen.")
    return Check(
        kind="holdout",
        name="Holdout",
        outcome="inconclusive",
        detail=f"The holdout has {found}; the gate needs at least {wanted}.",
        rows_needed=math.ceil((settings.min_clicks - scarcest) / rate),
    )


def _enough_of_a_further_objective(holdout: Holdout, settings: Gate) -> Check:
    """More rows may never come for a rare or slow objective, so too few of them hold nothing back."""
    measures = holdout.measure(np.zeros(holdout.rows.height))
    found = f"{measures.rows:,} rows with a label" + (
        "" if measures.clicks is None else f" and {measures.clicks:,} events"
    )
    if holdout.scarcest >= settings.min_clicks:
        return Check.of("holdout", "pass", f"{found}.")
    detail = (
        f"It is too rare to judge: the holdout has {found}, and gate.min_clicks is {settings.min_clicks}."
    )
    return Check.of("holdout", "pass", detail, judged=False)


def budgets(challenger: Contender, settings: Gate) -> list[Check]:
    return [
        _budget("size", challenger.weight_bytes / 1e6, settings.max_megabytes, "MB of weights"),
        _budget("speed", challenger.microseconds_per_row, settings.max_microseconds_per_row, "µs a row"),
    ]


def _budget(kind: CheckKind, used: float, allowed: float, unit: str) -> Check:
    within = used <= allowed
    detail = f"{used:,.2f} {unit}, {'within' if within else 'over'} the budget of {allowed:,g}."
    return Check.of(kind, "pass" if within else "fail", detail)


def _label_fault(holdout: Holdout) -> str | None:
    if not np.isfinite(holdout.labels).all():
        return "Some holdout labels are missing or not finite."
    if not (np.isfinite(holdout.weights) & (holdout.weights >= 0)).all():
        return "Some holdout weights are missing, negative or not finite."
    return None


def _overlap(holdout: Holdout, contenders: Mapping[Role, Contender]) -> str | None:
    if holdout.rows.is_empty():
        return None
    first = holdout.rows.select(pl.col(TIME).min()).item()
    for role, contender in contenders.items():
        if contender.seen_through >= first:
            return (
                f"The {role} ({contender.name}) has seen rows through {contender.seen_through:%F %T}, "
                f"and the holdout starts at {first:%F %T}."
            )
    return None
