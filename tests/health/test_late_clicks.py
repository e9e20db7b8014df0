"""Alerts, retraining and the canary end where they would have with the clicks on time."""

import polars as pl
import pytest

from clickgate.config.schema import ID, LABEL
from clickgate.health import history
from clickgate.health.standing import health
from clickgate.health.state import load_state
from clickgate.registry import deployments
from tests.health.world import HOUR, add_version, deploy

pytestmark = pytest.mark.integration


def with_half_its_clicks(world, rows=3_000):
    """Serves an hour, and gives the clicks that have not been reported."""
    served, is_late = world.impressions(rows), pl.int_range(pl.len()) % 2 == 0
    world.serve(served)
    world.report(served.with_columns(pl.when(is_late).then(0).otherwise(LABEL).alias(LABEL)))
    return served.filter(is_late, pl.col(LABEL) == 1)


def kinds(run):
    return {alert.kind for alert in run.alerts}


def test_clicks_that_come_after_their_window_end_its_alert_and_the_case_for_retraining(world):
    late = with_half_its_clicks(world)
    first = world.monitor()
    assert "calibration" in kinds(first)
    assert load_state(world.workspace.ledger).streak

    world.report(late)
    second = world.monitor()
    assert (second.corrected_labels, second.alerts, second.health) == (late.height, (), "Healthy")
    [window] = history.recent(world.workspace.ledger)
    assert window.tally.clicks == first.windows[0].tally.clicks + late.height == world.log()[LABEL].sum()
    assert window.readings[0].quality.calibration == pytest.approx(1, abs=0.15)
    state = load_state(world.workspace.ledger)
    assert (state.episodes, state.streak, state.events[-1].kind) == ({}, None, "recovery")


def test_where_clicks_come_late_by_habit_quality_waits_for_them_and_a_real_drop_still_alerts(world):
    late = with_half_its_clicks(world)
    world.monitor()
    for _ in range(2):
        newer = with_half_its_clicks(world)
        world.report(late)
        run, late = world.monitor(), newer
        assert (run.alerts, run.health, run.windows[0].provisional) == ((), "Waiting for clicks", True)
    world.hour()  # The last hour's other clicks never come.
    assert "calibration" in kinds(world.monitor())
    assert health(world.workspace.storage, world.workspace.config).level == "alerting"


def test_an_outage_ends_when_its_clicks_arrive(world):
    served = world.impressions()
    world.serve(served)
    world.report(served.with_columns(pl.col(LABEL) * 0))
    assert kinds(world.monitor()) == {"clicks"}
    world.report(served.filter(pl.col(LABEL) == 1))
    run = world.monitor()
    assert (run.stored_rows, run.health) == (served.height, "Healthy")
    assert run.reading.quality.clicks == served[LABEL].sum()


def test_a_trickle_of_feedback_late_or_on_time_does_not_end_an_outage(world):
    world.hour(rows=1_000)
    world.serve(silent := world.impressions(1_000))
    assert kinds(world.monitor()) == {"clicks"}
    world.report(silent.sort(LABEL).gather_every(50))
    assert world.monitor().health == "1 open alert"
    for _ in range(2):
        world.serve(served := world.impressions(1_000))
        world.report(served.sort(LABEL).gather_every(50))
    run = world.monitor()
    assert ([window.state for window in run.windows], run.health) == (["not judged"] * 2, "1 open alert")
    assert health(world.workspace.storage, world.workspace.config).champion.auc is None


def test_clicks_that_always_come_an_hour_late_in_a_batch_soon_stop_passing_for_an_outage(world):
    raised, pending = [], None
    for _ in range(4):
        served = world.impressions(1_000)
        world.serve(served)
        world.report(served.with_columns(pl.col(LABEL) * 0))
        if pending is not None:
            world.report(pending)
        run, pending = world.monitor(), served.filter(pl.col(LABEL) == 1)
        raised.append(kinds(run))
    assert (raised[0], raised[-1], run.health) == ({"clicks"}, set(), "Waiting for clicks")
    assert "clicks" in kinds(world.monitor(at=world.time + 4 * HOUR)), "the last batch is overdue"


def test_a_canary_is_judged_on_each_window_once_and_not_on_the_level_of_missing_clicks(world):
    canary = add_version(world.workspace, world.history, noise=0.01)
    deploy(world.workspace, canary=canary, canary_share=0.5)
    served = world.impressions(6_000).with_columns(arm=pl.col("user_id").hash() % 2)
    for arm, served_by in enumerate([("v1", "champion"), (canary, "canary")]):
        world.serve(served.filter(arm=arm).drop("arm"), *served_by)
    late = served.filter(pl.col(LABEL) == 1).gather_every(2)
    world.report(served.join(late, on=ID, how="anti"))
    world.report(late.with_columns(pl.col(LABEL) * 0))
    world.monitor()
    evidence, rows = load_state(world.workspace.ledger).canary, served.filter(arm=1).height
    assert (evidence.auc_loss.rows, evidence.entropy_rise.rows) == (rows, 0)

    world.report(late)
    world.monitor()
    evidence = load_state(world.workspace.ledger).canary
    assert (evidence.auc_loss.rows, evidence.entropy_rise.rows) == (rows, rows)
    assert deployments.current(world.workspace.ledger).state.canary == canary
