"""Turns the scores of a challenger and its rivals into a verdict. It fails closed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clickgate.config.gate import Gate
from clickgate.config.schema import TIME
from clickgate.evaluation.comparisons import Comparisons
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.preconditions import budgets, score_problem, sound_holdout, sound_scores
from clickgate.evaluation.slices import judge_slices
from clickgate.evaluation.suspicions.fields import field_checks
from clickgate.evaluation.verdict import (
    CalibrationBin,
    Check,
    Entrant,
    ObjectiveResult,
    Outcome,
    Role,
    SliceResult,
    Verdict,
    against_the_champion,
    standing,
)
from clickgate.objectives import Objective, objectives_of
from clickgate.objectives.metrics import Floats, Measures, defined, mean

__all__ = ["Contender", "Holdout", "Verdict", "judge"]

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class _Findings:
    """What the checks found for one objective."""

    scores: dict[Role, Floats]
    """The scores of the models that gave usable ones."""
    preconditions: Sequence[Check]
    comparisons: Sequence[Check] = ()
    slices: Sequence[SliceResult] = ()

    @property
    def is_comparable(self) -> bool:
        return all(check.outcome == "pass" and check.judged for check in self.preconditions)


def judge(
    holdout: Holdout,
    challenger: Contender,
    settings: Gate,
    *,
    parent: Contender | None = None,
    champion: Contender | None = None,
    substitute: Contender | None = None,
    anchor: Contender | None = None,
    earlier: Contender | None = None,
    more_checks: Sequence[Check] = (),
    seed: int = 0,
) -> Verdict:
    """Run every check and decide. `more_checks` are those that needed more of the log than the holdout."""
    if anchor and champion and anchor.name == champion.name:
        anchor = None
    offered: dict[Role, Contender | None] = {
        "challenger": challenger,
        "champion": champion,
        "substitute": substitute,
        "anchor": anchor,
        "parent": parent,
        "earlier": earlier,
    }
    contenders = {role: contender for role, contender in offered.items() if contender}
    main = _judge_objective(holdout, contenders, settings, seed)
    checks = list(main.comparisons)
    if main.is_comparable:
        checks += field_checks(holdout, challenger, champion or substitute, settings, seed)
    checks += main.preconditions
    measures = {role: holdout.measure(values) for role, values in main.scores.items()}
    objectives, results = objectives_of(holdout.schema), {}
    if objectives.further:
        results[objectives.main.name] = _result(objectives.main, checks, measures)
    for objective in objectives.further:
        own_checks, results[objective.name] = _judge_further(objective, holdout, contenders, settings, seed)
        checks += own_checks
    checks += [*more_checks, *budgets(challenger, settings)]

    outcome, reason, rows_needed = _decide(checks, champion.name if champion and not results else None)
    if champion and (overview := _overview(results, champion.name)):
        reason = overview + reason
    times = holdout.rows.get_column(TIME, default=pl.Series(dtype=pl.Datetime))
    by_user = settings.measure == "grouped_auc"
    method = holdout.task.interval_method(by_user=holdout.users is not None)
    return Verdict.model_validate(
        {
            "outcome": outcome,
            "reason": reason,
            "margin": settings.margin,
            "rows_needed": rows_needed,
            "champion": champion.name if champion else None,
            "checks": checks,
            "measures": measures,
            "objectives": results,
            "task": holdout.task.name,
            "by_user": by_user,
            "method": "paired by user" if by_user else method,
            "rows": holdout.rows.height,
            "first_time": times.min(),
            "last_time": times.max(),
            "entrants": {role: _entrant(contender) for role, contender in contenders.items()},
            "slices": main.slices,
            "calibration": {
                role: _calibration_bins(holdout, values)
                for role, values in main.scores.items()
                if main.is_comparable and role in ("challenger", "champion")
            },
        }
    )


def _judge_objective(
    holdout: Holdout, contenders: Mapping[Role, Contender], settings: Gate, seed: int
) -> _Findings:
    """Compare the models on the holdout's objective, if their scores and the labels allow that."""
    scores = {
        role: np.asarray(contender.scores, dtype=np.float64)
        for role, contender in contenders.items()
        if score_problem(holdout, contender) is None
    }
    found = _Findings(
        scores, [sound_scores(holdout, contenders), sound_holdout(holdout, contenders, settings)]
    )
    if not found.is_comparable:
        return found
    slice_checks, slices = judge_slices(holdout, scores, settings)
    comparisons = [*_quality(holdout, contenders, scores, settings, seed), *slice_checks]
    return replace(found, comparisons=comparisons, slices=slices)


def _judge_further(
    objective: Objective, holdout: Holdout, contenders: Mapping[Role, Contender], settings: Gate, seed: int
) -> tuple[list[Check], ObjectiveResult]:
    """The checks on an objective other than the main one, against the rivals that predict it."""
    predicting = {
        role: replace(model, scores=model.further_scores.get(objective.name))
        for role, model in contenders.items()
        if role == "challenger" or objective.name in model.further_scores
    }
    own = holdout.of(objective)
    found = _judge_objective(own, predicting, settings, seed)
    checks = [
        check.model_copy(update={"objective": objective.name, "detail": f"{objective.name}: {check.detail}"})
        for check in (*found.comparisons, *found.preconditions)
        if check.kind not in ("scores", "holdout") or check.word != "pass"  # The main objective's say that.
    ]
    return checks, _result(
        objective, checks, {role: own.measure(values) for role, values in found.scores.items()}
    )


def _result(objective: Objective, checks: Sequence[Check], measures: dict[Role, Measures]) -> ObjectiveResult:
    name, outcomes = None if objective.is_main else objective.name, {check.outcome for check in checks}
    is_too_rare = any(check.kind == "holdout" and not check.judged for check in checks)
    compared = against_the_champion(checks, name)
    return ObjectiveResult(
        task=objective.task.name,
        outcome="fail"
        if "fail" in outcomes
        else "inconclusive"
        if "inconclusive" in outcomes
        else "not judged"
        if is_too_rare
        else "pass",
        measures=measures,
        gain=compared.difference if compared else None,
        standing=standing(checks, name),
    )


def _overview(results: Mapping[str, ObjectiveResult], champion: str) -> str:
    """A sentence such as `Against v1: better on click, worse on like. `"""
    parts = [f"{one.standing} on {name}" for name, one in results.items() if one.standing]
    return f"Against {champion}: {', '.join(parts)}. " if parts else ""


def _quality(
    holdout: Holdout,
    contenders: Mapping[Role, Contender],
    scores: Mapping[Role, Floats],
    settings: Gate,
    seed: int,
) -> list[Check]:
    compare = Comparisons(holdout, scores, settings, seed)
    rivals = [role for role in contenders if role not in ("challenger", "earlier")]
    checks = [*(compare.against(role, contenders[role].name) for role in rivals), compare.base_rate()]
    if "earlier" in contenders:
        checks.append(compare.catching_up())
    if holdout.task.predicts_clicks:
        checks += [*(compare.entropy(role) for role in rivals), compare.calibration()]
    return checks


def _decide(checks: Sequence[Check], champion: str | None) -> tuple[Outcome, str, int | None]:
    if failed := sorted((check for check in checks if check.outcome == "fail"), key=lambda check: check.held):
        # A suspicion names a column, and is often the cause of the other failures.
        others = "".join(f" {check.detail}" for check in failed[1:] if check.held)
        if faults := [check.title for check in failed[1:] if not check.held]:
            others += f" Also failed: {', '.join(faults)}."
        way_out = " A person may promote it with an override." if failed[0].held else ""
        return "fail", _sentence(failed[0]) + others + way_out, None
    if unsettled := [check for check in checks if check.outcome == "inconclusive"]:
        hardest = max(unsettled, key=lambda check: check.rows_needed or 0)
        rows = _round_up(hardest.rows_needed or 1)
        return "inconclusive", f"{hardest.detail} About {rows:,} more holdout rows would settle it.", rows
    stands = standing(checks)
    headline = (
        f"{stands.capitalize()} {'with' if stands == 'level' else 'than'} {champion}. "
        if stands and champion
        else ""
    )
    notes = "".join(
        f" {check.detail}" for check in checks if check.kind in ("rivals", "empty_fields") or not check.judged
    )
    return "pass", f"{headline}All {len(checks)} checks pass. {checks[0].detail}{notes}", None


def _sentence(check: Check) -> str:
    return f"{check.name}: {check.detail}" if check.kind in ("size", "speed", "base_rate") else check.detail


def _round_up(rows: int) -> int:
    """Round up to two significant figures, since the estimate is no better than that."""
    step = 10 ** max(len(str(rows)) - 2, 0)
    return int(math.ceil(rows / step) * step)


def _entrant(contender: Contender) -> Entrant:
    return Entrant(
        name=contender.name,
        weight_bytes=contender.weight_bytes,
        microseconds_per_row=defined(contender.microseconds_per_row),
    )


def _calibration_bins(holdout: Holdout, scores: Floats) -> list[CalibrationBin]:
    bins = []
    for rows in np.array_split(np.argsort(scores, kind="stable"), _CALIBRATION_BINS):
        labels, weights = holdout.labels[rows], holdout.weights[rows]
        if weights.sum() > 0:
            observed = mean(labels, weights)
            error = float(np.sqrt(np.square(weights * (labels - observed)).sum()) / weights.sum())
            bins.append(CalibrationBin(predicted=mean(scores[rows], weights), observed=observed, error=error))
    return bins
