import polars as pl

from clickgate.config.gate import Gate
from clickgate.evaluation import judge as judging
from clickgate.evaluation.evidence import Holdout
from clickgate.objectives import CLICKS, Objective, objectives_of
from tests.evaluation.trials import AUC, Trial, contender


def test_a_loss_on_a_further_objective_fails_a_challenger_that_is_better_on_the_main_one(monkeypatch):
    clicks, likes = Trial(seed=0), Trial(seed=1)
    both = [*objectives_of(clicks.schema), Objective("like", CLICKS, "_like")]
    monkeypatch.setattr(judging, "objectives_of", lambda _: both)
    holdout = Holdout(clicks.rows.with_columns(_like=pl.Series(likes.labels)), clicks.schema)
    challenger = contender("v2", clicks.scores(AUC + 0.01), further_scores={"like": likes.scores(AUC - 0.02)})
    champion = contender("v1", clicks.scores(), further_scores={"like": likes.scores()})

    verdict = judging.judge(holdout, challenger, Gate(), champion=champion)

    assert (verdict.outcome, verdict.standing) == ("fail", "better")
    assert {check.objective for check in verdict.checks if check.outcome == "fail"} == {"like"}
    assert verdict.reason.startswith("like: AUC changes by -0.0")
