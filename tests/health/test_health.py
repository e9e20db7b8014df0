"""Health is that of today's champion, and says so when it does not know."""

import subprocess
import sys
from datetime import timedelta

import pytest

from clickgate.health import history, training_runs
from clickgate.health.readings import Finding, Reading, Window
from clickgate.health.revising import with_window
from clickgate.health.state import MonitorState, load_state
from clickgate.ingestion.sources.simulator import START
from clickgate.objectives.metrics import Measures
from clickgate.storage import journal
from clickgate.workflows import overview, promoting, timeline
from clickgate.workflows.overview import current_health
from tests.registry.ledgers import add_version, promote
from tests.serving.rig import eventually

HOUR = timedelta(hours=1)


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace(entities={}, clock="simulated", monitoring={"history": "3h"})
    workspace.storage.set_clock(START)
    promote(workspace, add_version(workspace))
    return workspace


def close_window(workspace, version, auc, rows=1_000, shown=None, drift=None):
    start, shown = workspace.now(), rows if shown is None else shown
    quality = Measures(rows=shown, clicks=shown // 5, auc=auc) if shown else None
    findings = [Finding(kind="drift", column="price", detail=drift)] if drift else []
    reading = Reading(version=version, role="champion", rows=rows, quality=quality, findings=findings)
    window = Window(start=start, end=start + HOUR, tally={"served": rows}, readings=(reading,))
    state = with_window(workspace.ledger, workspace.config, load_state(workspace.ledger), window)
    with workspace.ledger.transaction() as connection:
        state.put(connection)
        history.keep(connection, workspace.config.monitoring, window)
    workspace.storage.set_clock(window.end)


def test_after_a_rollback_health_is_unknown_and_recalls_the_restored_version_s_last_auc(workspace):
    close_window(workspace, "v1", 0.53)
    promote(workspace, add_version(workspace))
    for _ in range(5):
        close_window(workspace, "v2", 0.71)
    assert (current_health(workspace).level, len(history.recent(workspace.ledger, 100))) == ("healthy", 4)

    promoting.rollback(workspace)

    found = current_health(workspace)
    assert (found.level, found.headline, found.champion.version) == ("unknown", "Not measured yet", "v1")
    assert "AUC 0.53" in found.explanation
    close_window(workspace, "v1", 0.7)
    assert current_health(workspace).headline == "Healthy"


def test_health_is_unknown_once_monitoring_stops_or_traffic_is_too_thin(workspace):
    assert "windows of 1h" in current_health(workspace).explanation
    close_window(workspace, "v1", 0.7)
    close_window(workspace, "v1", 0.7, rows=10)
    assert current_health(workspace).headline == "Too little traffic"
    close_window(workspace, "v1", 0.7)
    workspace.storage.set_clock(workspace.now() + 2.5 * HOUR)
    assert current_health(workspace).level == "healthy", "the next run is not even due"
    workspace.storage.set_clock(workspace.now() + timedelta(days=7))
    assert (current_health(workspace).level, current_health(workspace).headline) == ("unknown", "Out of date")


@pytest.mark.parametrize(
    ("auc", "shown", "headline"),
    [
        (0.486, 1_000, "No better than chance"),
        (0.52, 1_000, "No better than chance"),
        (0.961, 20, "Quality not measured"),
        (None, 0, "Quality not measured"),
    ],
)
def test_only_enough_labels_that_beat_chance_are_healthy(workspace, auc, shown, headline):
    close_window(workspace, "v1", auc, shown=shown)
    assert (current_health(workspace).level, current_health(workspace).headline) == ("unknown", headline)


def test_an_open_alert_shows_its_latest_reading(workspace):
    for drift in ("price has shifted", "price is missing"):
        close_window(workspace, "v1", 0.7, drift=drift)
    [episode] = current_health(workspace).alerts
    assert (episode.alert.detail, episode.alert.end) == ("price is missing", workspace.now())


def test_a_restored_champion_gets_alerts_of_its_own_and_not_the_other_s(workspace):
    promote(workspace, add_version(workspace))
    close_window(workspace, "v2", 0.7, drift="as v2 sees it")
    promoting.rollback(workspace)
    assert current_health(workspace).alerts == ()
    close_window(workspace, "v1", 0.7, drift="as v1 sees it")
    assert [episode.alert.version for episode in current_health(workspace).alerts] == ["v1"]
    assert [event.kind for event in load_state(workspace.ledger).events] == ["alert", "recovery", "alert"]


def test_a_period_has_its_windows_as_they_were_judged_and_its_promotions(workspace):
    close_window(workspace, "v1", 0.7)
    close_window(workspace, "v1", 0.7, drift="price has shifted")
    promote(workspace, add_version(workspace))
    promoted = workspace.now()
    close_window(workspace, "v2", 0.9, rows=150)
    close_window(workspace, "v2", 0.7)
    trends = overview.watched(workspace, 3 * HOUR)
    assert [window.state for window in trends.windows] == ["alerting", "not judged", "good"]
    assert [window.judged_quality(window.champion) is None for window in trends.windows] == [
        False,
        True,
        False,
    ]
    assert [change.time for change in trends.promotions] == [promoted]
    assert len(overview.watched(workspace).promotions) == 2


def test_a_training_shows_from_its_first_step_to_its_last(workspace):
    with training_runs.running(workspace.storage, is_last_step=False):
        assert current_health(workspace).training.started == START
    workspace.storage.set_clock(START + HOUR)
    assert current_health(workspace).training
    with training_runs.running(workspace.storage):
        assert current_health(workspace).training.started == START
    assert current_health(workspace).training is None


@pytest.mark.integration
def test_a_training_shows_for_as_long_as_it_lives_and_not_once_it_is_killed(workspace):
    program = (
        "import sys, time; from clickgate.health import training_runs; from clickgate.storage import locks;"
        "from clickgate.workflows.workspace import Workspace; locks.SILENCE_SECONDS = 2\n"
        "with training_runs.running(Workspace.open(sys.argv[1]).storage): time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program, workspace.root]) as training:
        try:
            eventually(lambda: current_health(workspace).training, seconds=120)
            first = training_runs.latest(workspace.ledger).running_until
            eventually(lambda: training_runs.latest(workspace.ledger).running_until > first)
        finally:
            training.kill()
    eventually(lambda: current_health(workspace).training is None)


def test_a_tuning_is_in_the_timeline(workspace):
    entry = journal.Entry(time=START + HOUR, kind="tuning", subject="", text="Wrote training.epochs: 3")
    journal.add(workspace.ledger, entry)
    [newest] = timeline.timeline(workspace, 1)
    assert (newest.kind, newest.text, newest.batch) == ("tuning", entry.text, None)


def test_an_alert_that_a_release_stored_still_links_to_its_window():
    stored = [{"time": START, "kind": kind, "text": ""} for kind in ("alert", "retraining")]
    assert [event.window for event in MonitorState(events=stored).events] == [START, None]
