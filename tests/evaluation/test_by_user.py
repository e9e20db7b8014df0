"""AUC by user as the gated measure."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickgate.config.gate import Gate
from clickgate.config.loading import override
from clickgate.errors import InputError
from clickgate.evaluation.judge import Holdout, judge
from clickgate.objectives.intervals import grouped_auc_influence
from clickgate.objectives.metrics import auc
from tests.evaluation.trials import AUC, Trial, contender
from tests.simulated import plain_config

pytestmark = pytest.mark.integration
BY_USER = Gate(measure="grouped_auc", margin=0.005)


def test_a_model_that_tells_users_apart_but_ranks_worse_for_each_passes_only_on_overall_auc():
    random, trial = np.random.default_rng(0), Trial(40_000, users=1_000)
    habit = random.normal(0, 1.5, 1_000)[trial.rows["user"].cast(pl.Int64).to_numpy()]
    appeal = random.normal(0, 0.7, 40_000)
    clicks = random.random(40_000) < expit(habit + appeal - 1.5)
    holdout = Holdout(trial.rows.with_columns(_label=clicks.astype(float)), trial.schema)
    champion = contender("v1", expit(appeal - 1.1))
    challenger = contender("v2", expit(habit - 1.4 + random.normal(0, 0.05, 40_000) + appeal / 30))

    overall = judge(holdout, challenger, Gate(margin=0.005), champion=champion)
    by_user = judge(holdout, challenger, BY_USER, champion=champion)

    assert (overall.outcome, overall.standing) == ("pass", "better")
    assert (by_user.outcome, by_user.standing) == ("fail", "worse")
    assert by_user.reason.startswith("AUC by user changes by -")
    ours, theirs = (by_user.measures[role].grouped_auc for role in ("challenger", "champion"))
    assert by_user.checks[0].difference.value == pytest.approx(ours - theirs)


def test_the_value_is_the_weighted_mean_of_each_users_own_auc():
    random = np.random.default_rng(1)
    users, weights = random.integers(60, size=400), random.uniform(0.5, 3, 400)
    labels, scores = (random.random(400) < 0.25).astype(float), random.integers(6, size=400) / 6
    own = [auc(labels[users == u], scores[users == u], weights[users == u]) for u in range(60)]
    sizes = np.bincount(users, weights)[~np.isnan(own)]
    expected = np.average(np.array(own)[~np.isnan(own)], weights=sizes)
    assert grouped_auc_influence(labels, scores, weights, users).value == pytest.approx(expected)


@pytest.mark.parametrize("users", [5, 100, 1_500])
def test_a_challenger_worse_by_the_margin_passes_about_once_in_twenty_or_less(users):
    outcomes = Counter()
    for seed in range(400):
        trial = Trial(3_000, seed, users=users)
        challenger, champion = trial.model("v2", AUC - 0.005, 0.998), trial.model("v1", AUC, 0.998)
        outcomes[judge(trial.holdout, challenger, BY_USER, champion=champion).outcome] += 1
    print(outcomes)
    assert outcomes["pass"] <= 28, "5% is 20 of 400, give or take 4"


def test_an_equal_challenger_passes_given_the_rows_that_the_verdict_asks_for():
    def verdict(rows, seed):
        trial = Trial(rows, seed, users=rows // 10)
        return judge(trial.holdout, trial.model("v2"), BY_USER, champion=trial.model("v1"))

    asked = [2_000 + rows for seed in range(30) if (rows := verdict(2_000, seed).rows_needed)]
    passes = [verdict(rows, 100 + seed).outcome == "pass" for seed, rows in enumerate(asked)]
    assert len(passes) >= 15
    assert np.mean(passes) >= 0.75


def test_users_with_one_row_each_cannot_settle_it():
    trial = Trial(5_000, users=2)
    holdout = Holdout(trial.rows.with_columns(user=pl.int_range(pl.len()).cast(pl.String)), trial.schema)
    verdict = judge(holdout, trial.model("v1"), BY_USER)
    assert verdict.outcome == "inconclusive"
    assert "of the same users, and there are 0" in verdict.reason


def test_it_is_refused_without_a_user_column():
    with pytest.raises(InputError, match=r"columns\.user"):
        override(plain_config(), {"gate": {"measure": "grouped_auc"}, "columns": {"user": None}})
    trial = Trial(5_000)
    assert "columns.user" in judge(trial.holdout, trial.model("v1"), BY_USER).reason
