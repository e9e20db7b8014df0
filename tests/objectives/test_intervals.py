import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from clickgate.config.gate import Gate
from clickgate.evaluation.judge import Holdout, judge
from clickgate.objectives import CLICKS
from clickgate.objectives.intervals import (
    auc_influence,
    auc_interval,
    calibration_influence,
    entropy_influence,
)
from clickgate.objectives.metrics import auc
from tests.evaluation.trials import Trial, contender


def gate_interval(holdout, challenger, champion):
    verdict = judge(
        holdout, contender("v2", challenger), Gate(margin=0.005), champion=contender("v1", champion)
    )
    return verdict.checks[0].difference, verdict.method


def test_delong_variance_equals_the_textbook_double_loop():
    trial = Trial(1_500)
    scores, clicked = trial.scores().round(2), trial.labels == 1
    wins = (np.sign(scores[clicked][:, None] - scores[~clicked]) + 1) / 2
    variance = wins.mean(axis=1).var() / clicked.sum() + wins.mean(axis=0).var() / (~clicked).sum()
    low, high = auc_interval(trial.labels, scores)
    assert (low + high) / 2 == pytest.approx(roc_auc_score(trial.labels, scores))
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(variance))


@pytest.mark.parametrize("weighted", [False, True])
def test_delong_paired_interval_agrees_with_a_brute_force_bootstrap(weighted):
    trial = Trial(4_000)
    weights = trial.random.uniform(0.2, 3, 4_000) if weighted else np.ones(4_000)
    ours, theirs, labels = trial.scores(likeness=0.97), trial.scores(likeness=0.97), trial.labels
    draws = trial.random.integers(4_000, size=(2_000, 4_000))
    gains = [auc(labels[d], ours[d], weights[d]) - auc(labels[d], theirs[d], weights[d]) for d in draws]
    low, high = np.quantile(gains, [0.05, 0.95])

    found, method = gate_interval(
        Holdout(trial.rows.with_columns(_weight=weights), trial.schema), ours, theirs
    )
    assert method == "DeLong"
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_repeating_each_users_row_adds_no_certainty_under_the_bootstrap_by_user():
    trial = Trial(6_000, users=1)
    ours, theirs = trial.scores().round(2), trial.scores().round(2)
    ones = np.ones(6_000)
    once = (auc_influence(trial.labels, ours, ones) - auc_influence(trial.labels, theirs, ones)).estimate()

    again = np.repeat(np.arange(6_000), 9)
    rows = trial.rows[again].with_columns(user=again.astype(str))
    found, method = gate_interval(Holdout(rows, trial.schema), ours[again], theirs[again])
    assert method == "bootstrap by user"
    assert (found.high - found.low) / 2 == pytest.approx(1.645 * once.error, rel=0.1)


def test_errors_of_entropy_and_calibration_match_their_spread_over_fresh_samples():
    trials = [Trial(2_000, seed) for seed in range(400)]
    measured = [CLICKS.measure(trial.labels, trial.scores()) for trial in trials]
    rows = trials[0].labels, trials[0].scores(), np.ones(2_000)
    assert entropy_influence(*rows).estimate().error == pytest.approx(
        np.std([m.normalised_entropy for m in measured]), rel=0.15
    )
    assert calibration_influence(*rows).estimate().error == pytest.approx(
        np.log([m.calibration for m in measured]).std(), rel=0.15
    )
