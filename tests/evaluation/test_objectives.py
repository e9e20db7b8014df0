"""The gate with several objectives."""

import re

import numpy as np
import polars as pl
import pytest

from clickgate.config.gate import Gate
from clickgate.config.schema import FurtherObjective
from clickgate.evaluation.judge import Holdout, judge
from clickgate.evaluation.report.page import render
from clickgate.objectives import objectives_of
from tests.evaluation.trials import AUC, Trial, contender, manifest


def holdout_of(clicks, maturity=1.0, **labels):
    schema = clicks.schema.model_copy(update={"objectives": dict.fromkeys(labels, FurtherObjective())})
    rows = clicks.rows
    for one in objectives_of(schema).further:
        rows = rows.with_columns(
            pl.Series(one.column, labels[one.name]), pl.lit(maturity).alias(one.maturity)
        )
    return Holdout(rows, schema)


def test_a_challenger_that_is_better_on_clicks_and_worse_on_likes_is_refused_at_a_glance():
    clicks, likes = Trial(seed=0), Trial(seed=1)
    holdout = holdout_of(clicks, like=likes.labels)
    challenger = contender("v2", clicks.scores(AUC + 0.01), further_scores={"like": likes.scores(AUC - 0.02)})
    champion = contender("v1", clicks.scores(), further_scores={"like": likes.scores()})

    verdict = judge(holdout, challenger, Gate(), champion=champion)

    assert (verdict.outcome, verdict.standing) == ("fail", "worse")
    assert {check.objective for check in verdict.checks if check.outcome == "fail"} == {"like"}
    assert verdict.reason.startswith("Against v1: better on y, worse on like.")
    assert [(one.outcome, one.standing) for one in verdict.objectives.values()] == [
        ("pass", "better"),
        ("fail", "worse"),
    ]
    page = render("v2", manifest(holdout.schema), verdict, None)
    assert page.index(">fail</span> worse") < page.index("<h2>Checks</h2>")


@pytest.mark.parametrize("labels", ["rare", "unknown"])
def test_an_objective_that_is_too_rare_says_so_and_blocks_nothing(labels):
    clicks = Trial(seed=0)
    rare = np.arange(20_000) % 2_000 == 0
    holdout = holdout_of(
        clicks, follow=pl.Series(rare if labels == "rare" else [None] * 20_000).cast(pl.Float32)
    )
    challenger, champion = (
        contender(name, clicks.scores(auc), further_scores={"follow": clicks.random.random(20_000) / 1_000})
        for name, auc in (("v2", AUC + 0.01), ("v1", AUC))
    )

    verdict = judge(holdout, challenger, Gate(), champion=champion)

    assert (verdict.outcome, verdict.objectives["follow"].outcome) == ("pass", "not judged")
    assert "follow: It is too rare to judge" in verdict.reason


def test_a_new_objective_is_judged_without_a_champion_that_lacks_it():
    clicks, likes = Trial(seed=0), Trial(seed=1)
    challenger = contender("v2", clicks.scores(AUC + 0.01), further_scores={"like": likes.scores() / 3})

    verdict = judge(
        holdout_of(clicks, like=likes.labels), challenger, Gate(), champion=contender("v1", clicks.scores())
    )

    assert ("calibration", "like") in [(c.kind, c.objective) for c in verdict.checks if c.outcome == "fail"]


def test_young_rows_are_measured_as_they_will_be_once_their_events_are_in():
    clicks, sales = Trial(200_000, seed=0), Trial(200_000, seed=1)
    maturity, scores = clicks.random.uniform(0.05, 0.6, 200_000), sales.scores()
    so_far = sales.labels * (clicks.random.random(200_000) < maturity)
    final, young = (
        holdout.of(objectives_of(holdout.schema)[1]).measure(scores)
        for holdout in (holdout_of(clicks, bought=sales.labels), holdout_of(clicks, maturity, bought=so_far))
    )

    assert young.calibration == pytest.approx(final.calibration, abs=0.02)
    assert young.auc == pytest.approx(final.auc, abs=0.007)
    assert young.log_loss == pytest.approx(final.log_loss, abs=0.007)


def verdicts(loss, runs):
    """Verdicts on challengers with four further objectives, which truly lose `loss` on the first."""
    for seed in range(runs):
        clicks, *trials = (Trial(2_000, seed=5 * seed + place) for place in range(5))
        further = dict(zip("abcd", trials, strict=True))
        challenger, champion = (
            contender(
                name,
                clicks.scores(),
                further_scores={key: one.scores(AUC - own * (key == "a")) for key, one in further.items()},
            )
            for name, own in (("v2", loss), ("v1", 0))
        )
        holdout = holdout_of(clicks, **{key: one.labels for key, one in further.items()})
        yield judge(holdout, challenger, Gate(), champion=champion)


def is_stopped(verdict):
    return any(verdict.objectives[name].outcome != "pass" for name in "abcd")


def test_error_rates_hold_over_all_further_objectives_together():
    on_equals = list(verdicts(0, 150))
    details = " ".join(check.detail for verdict in on_equals for check in verdict.checks)
    ruled_out = np.median(
        [float(loss) for loss in re.findall(r"a loss beyond ([\d.]+) is ruled out", details)]
    )

    # The bounds are those that true rates of about 2% and of 95% keep in 99 of 100 such samples.
    assert sum(map(is_stopped, on_equals)) <= 7
    assert sum(map(is_stopped, verdicts(ruled_out, 100))) >= 89
