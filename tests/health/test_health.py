"""Health is that of today's champion, and says so when it does not know."""

from datetime import timedelta

import pytest

from clickgate.health import history
from clickgate.health.readings import Finding, Reading, Window
from clickgate.health.revising import with_window
from clickgate.health.standing import health
from clickgate.health.state import load_state
from clickgate.ingest.sources.simulator import START
from clickgate.objectives.metrics import Measures
from clickgate.workflows import promoting
from tests.registry.ledgers import add_version, promote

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
    assert (
        health(workspace.storage, workspace.config).level,
        len(history.recent(workspace.ledger, 100)),
    ) == ("healthy", 4)

    promoting.rollback(workspace)

    found = health(workspace.storage, workspace.config)
    assert (found.level, found.headline, found.champion.version) == ("unknown", "Not measured yet", "v1")
    assert "AUC 0.53" in found.explanation
    close_window(workspace, "v1", 0.7)
    assert health(workspace.storage, workspace.config).headline == "Healthy"


def test_health_is_unknown_once_monitoring_stops_or_traffic_is_too_thin(workspace):
    assert "windows of 1h" in health(workspace.storage, workspace.config).explanation
    close_window(workspace, "v1", 0.7)
    close_window(workspace, "v1", 0.7, rows=10)
    assert health(workspace.storage, workspace.config).headline == "Too little traffic"
    close_window(workspace, "v1", 0.7)
    workspace.storage.set_clock(workspace.now() + 2.5 * HOUR)
    assert health(workspace.storage, workspace.config).level == "healthy", "the next run is not even due"
    workspace.storage.set_clock(workspace.now() + timedelta(days=7))
    assert (
        health(workspace.storage, workspace.config).level,
        health(workspace.storage, workspace.config).headline,
    ) == ("unknown", "Out of date")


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
    assert (
        health(workspace.storage, workspace.config).level,
        health(workspace.storage, workspace.config).headline,
    ) == ("unknown", headline)


def test_an_open_alert_shows_its_latest_reading(workspace):
    for drift in ("price has shifted", "price is missing"):
        close_window(workspace, "v1", 0.7, drift=drift)
    [episode] = health(workspace.storage, workspace.config).alerts
    assert (episode.alert.detail, episode.alert.end) == ("price is missing", workspace.now())


def test_a_restored_champion_gets_alerts_of_its_own_and_not_the_other_s(workspace):
    promote(workspace, add_version(workspace))
    close_window(workspace, "v2", 0.7, drift="as v2 sees it")
    promoting.rollback(workspace)
    assert health(workspace.storage, workspace.config).alerts == ()
    close_window(workspace, "v1", 0.7, drift="as v1 sees it")
    assert [episode.alert.version for episode in health(workspace.storage, workspace.config).alerts] == ["v1"]
    assert [event.kind for event in load_state(workspace.ledger).events] == ["alert", "recovery", "alert"]
