"""A champion is held to the figures that it was promoted on."""

import pytest

from clickgate.evaluation.verdict import Verdict
from clickgate.health.measuring.reference import Reference
from clickgate.objectives.metrics import Measures
from clickgate.registry import verdicts
from tests.health.world import HOUR, deploy


@pytest.mark.integration
def test_a_verdict_after_its_promotion_does_not_change_a_champion_s_baseline(world):
    workspace = world.workspace
    for outcome, auc in (("pass", 0.72), ("pass", 0.6), ("fail", 0.5)):
        measures = {"challenger": Measures(rows=5_000, auc=auc)}
        verdict = Verdict(outcome=outcome, reason="", margin=0.001, champion=None, measures=measures)
        verdicts.record(workspace.storage, "v1", verdict, "", world.history.head(5))
        deploy(workspace, champion="v1")
        workspace.storage.set_clock(workspace.now() + HOUR)
    assert Reference.load(workspace.storage, workspace.config, "v1").gated.auc == 0.72
