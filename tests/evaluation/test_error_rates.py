"""The gate's promises, each over 200 seeded simulations. `pytest -s` prints the counts."""

import functools
from collections import Counter

import numpy as np
import pytest
from scipy.special import expit, logit

from clickgate.config.gate import Gate
from clickgate.evaluation.judge import judge
from clickgate.objectives.metrics import auc
from tests.evaluation.trials import AUC, Trial, contender

RUNS = range(200)
MARGIN = Gate().margin
LIKENESS = 0.995


def verdict_for(loss, rows, seed, users=None):
    trial = Trial(rows, seed, users=users)
    challenger, champion = trial.model("v2", AUC - loss, LIKENESS), trial.model("v1", AUC, LIKENESS)
    return judge(trial.holdout, challenger, Gate(), champion=champion, seed=seed)


@functools.cache
def analytic_rows():
    """For 80% power at one-sided 5%, from the spread of the difference over fresh samples."""
    trials = (Trial(2_000, 10_000 + seed) for seed in range(1_000))
    gains = [auc(t.labels, t.scores(AUC, LIKENESS)) - auc(t.labels, t.scores(AUC, LIKENESS)) for t in trials]
    return 2_000 * ((1.645 + 0.842) * np.std(gains) / MARGIN) ** 2


pytestmark = pytest.mark.integration

SETTINGS = [(1_000, None), (10_000, None), pytest.param(10_000, 500, marks=pytest.mark.slow)]


@pytest.mark.parametrize(("rows", "users"), SETTINGS)
def test_a_challenger_worse_by_two_margins_passes_at_most_once_in_a_hundred(rows, users):
    outcomes = Counter(verdict_for(2 * MARGIN, rows, seed, users).outcome for seed in RUNS)
    print(outcomes)
    assert outcomes["pass"] <= 2


@pytest.mark.parametrize(("rows", "users"), SETTINGS)
def test_a_challenger_worse_by_the_margin_passes_about_once_in_twenty_or_less(rows, users):
    outcomes = Counter(verdict_for(MARGIN, rows, seed, users).outcome for seed in RUNS)
    print(outcomes)
    assert outcomes["pass"] <= 14, "5% is 10 of 200, give or take 3"


def test_an_equal_challenger_passes_given_the_rows_that_the_verdict_asks_for():
    first = [verdict_for(0, 2_000, seed) for seed in range(260)]
    asked = [2_000 + verdict.rows_needed for verdict in first if verdict.outcome == "inconclusive"][:200]
    outcomes = Counter(verdict_for(0, rows, 1_000 + seed).outcome for seed, rows in enumerate(asked))
    print(outcomes, f"asked {min(asked)} to {max(asked)}, analytic {analytic_rows():.0f}")
    assert len(asked) == 200
    assert max(asked) <= 2 * analytic_rows()
    assert outcomes["pass"] >= 160


def test_secondary_checks_rarely_stop_a_sound_first_model_on_a_small_holdout_whose_click_rate_moved():
    outcomes = Counter()
    for seed in RUNS:
        trial = Trial(1_600, seed)
        shift = trial.random.normal(0, 0.1)
        ours, parent = (expit(logit(trial.scores(0.72, 0.998)) + shift) for _ in range(2))
        settings = Gate(margin=0.005, slices=("device", "price"), min_slice_rows=100)
        outcomes[
            judge(trial.holdout, contender("v1", ours), settings, parent=contender("parent", parent)).outcome
        ] += 1
    print(outcomes)
    assert outcomes["pass"] >= 194
