"""After a change in the inputs, a challenger that has adapted to a caller's mistake waits for a person."""

import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickgate.config.schema import LABEL
from clickgate.errors import RefusedError
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY
from clickgate.registry import promotion, verdicts
from clickgate.storage import partitions
from clickgate.training.data.onset import record_onset
from clickgate.workflows.replaying import promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace
from tests.simulated import NoFeatures, plain_config, stored_rows

pytestmark = pytest.mark.integration
SCHEMA, ONSET = plain_config().log_schema, START + timedelta(days=2)
NEXT_DEVICE = {f"device-{number}": f"device-{(number + 1) % 4}" for number in range(4)}
MISTAKES = {
    "renumbered": pl.col("device").replace(NEXT_DEVICE),
    "sent with the wrong rows": pl.col("device").shuffle(0),
}


def traffic(rows, *, drift=False, **span):
    """Simulated rows in a world where the device matters much."""
    made = stored_rows(SCHEMA, rows, drift=drift, **span)
    effect = made["device"].replace_strict(list(NEXT_DEVICE), [-0.7, 0.9, 0.0, 0.5]).to_numpy()
    chance = expit(logit(made[TRUE_PROBABILITY].to_numpy()) + effect)
    return made.with_columns(pl.Series(LABEL, np.random.default_rng(rows).random(rows) < chance, pl.Float32))


@pytest.fixture(scope="module")
def first(make_workspace):
    workspace = make_workspace(entities={}, model="fm-ftrl")
    partitions.append(workspace.storage, partitions.LOG, traffic(20_000))
    assert promote_if_passed(workspace, train_in_process(workspace, NoFeatures()))
    return workspace


@pytest.fixture
def workspace(first, tmp_path):
    return Workspace.open(shutil.copytree(first.root, tmp_path / "copy"))


def retrained(workspace, *changes, day=2, rows=25_000, drift=False):
    served = traffic(rows, day=day, days=5 / 24, drift=drift).with_columns(*changes)
    partitions.append(workspace.storage, partitions.LOG, served)
    judged = verdicts.latest(workspace.ledger, train_in_process(workspace, NoFeatures()))
    print(judged.reason)
    return judged, next(check for check in judged.verdict.checks if check.kind == "earlier_traffic")


@pytest.mark.parametrize(
    ("mistake", "is_noticed"), [("renumbered", False), ("sent with the wrong rows", True)]
)
def test_a_version_that_has_learned_a_callers_mistake_is_held_and_says_why(workspace, mistake, is_noticed):
    if is_noticed:
        record_onset(workspace.ledger, ONSET)
    judged, check = retrained(workspace, MISTAKES[mistake])

    assert (judged.verdict.standing, judged.verdict.word, check.columns) == ("better", "held", ("device",))
    assert "the field 'device' changed" in judged.reason
    with pytest.raises(RefusedError, match="mend the caller"):
        promotion.promote(
            workspace.storage, promotion.Request("v2", "a DAG", automatic=True), prove=lambda _: None
        )


def test_once_a_person_has_accepted_the_change_later_versions_pass(workspace):
    mistake = MISTAKES["renumbered"]
    record_onset(workspace.ledger, ONSET)
    assert retrained(workspace, mistake)[0].verdict.word == "held"
    request = promotion.Request("v2", "a person", override=True, reason="the codes were renumbered")
    promotion.promote(workspace.storage, request, prove=lambda _: None)
    assert retrained(workspace, mistake, day=3, rows=8_000)[1].outcome == "pass"


def test_a_version_that_has_followed_a_real_shift_passes_although_it_is_worse_on_the_old_traffic(workspace):
    record_onset(workspace.ledger, ONSET)
    judged, check = retrained(workspace, drift=True)
    assert judged.outcome == "pass"
    assert "the world has moved" in check.detail
