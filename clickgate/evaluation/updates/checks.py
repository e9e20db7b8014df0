"""Measures an update on one slice that it has not learned."""

from collections.abc import Mapping

import numpy as np

from clickgate.config.gate import Gate
from clickgate.evaluation.comparisons import Comparisons
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.preconditions import budgets, sound_holdout, sound_scores
from clickgate.evaluation.slices import judge_slices
from clickgate.evaluation.updates.evidence import Rival
from clickgate.evaluation.verdict import Check, Role
from clickgate.objectives.intervals import Estimate
from clickgate.objectives.metrics import Floats, mean


def gains(
    rows: Holdout, scores: Floats, rivals: Mapping[Rival, Floats], settings: Gate
) -> dict[Rival, Estimate]:
    """The gain over each rival and over a constant score, by `gate.measure`. Empty if none can be told."""
    by_user = settings.measure == "grouped_auc"
    if not (rows.scarcest_by_user if by_user else rows.scarcest):
        return {}
    quality = rows.quality_by_user if by_user else rows.quality
    own, constant = quality(scores), np.full(len(scores), mean(rows.labels, rows.weights))
    every: dict[Rival, Floats] = {**rivals, "constant": constant}
    return {rival: (own - quality(theirs)).estimate(rows.users) for rival, theirs in every.items()}


def checks_of_the_file(rows: Holdout, update: Contender, served: Contender, settings: Gate) -> list[Check]:
    """The gate's own checks of what would ship, as far as one slice can make them."""
    contenders: dict[Role, Contender] = {"challenger": update, "champion": served}
    overall = settings.model_copy(update={"measure": "auc"})  # A thin slice has few rows of each user.
    checks = [sound_scores(rows, contenders), sound_holdout(rows, contenders, overall)]
    if all(check.outcome == "pass" for check in checks):
        scores = {role: np.asarray(one.scores, np.float64) for role, one in contenders.items()}
        checks += judge_slices(rows, scores, overall)[0]
        if rows.task.predicts_clicks:
            compare = Comparisons(rows, scores, overall, seed=0)
            checks += compare.entropy("champion"), compare.calibration()
    return [*checks, *budgets(update, settings)]
