"""Health is that of today's champion, and says so when it does not know."""

from datetime import timedelta

import pytest

from clickgate.drift import history
from clickgate.drift.health import health
from clickgate.drift.readings import Reading, Window
from clickgate.drift.state import MonitorState
from clickgate.logs.simulator import START
from clickgate.measures.metrics import Measures
from clickgate.workflows import promoting
from tests.registry.ledgers import add_version, promote

HOUR = timedelta(hours=1)


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace(entities={}, clock="simulated", monitoring={"history": "3h"})
    workspace.set_clock(START)
    promote(workspace, add_version(workspace))
    return workspace


def close_window(workspace, version, auc, rows=1_000):
    start = workspace.now()
    reading = Reading(version=version, role="champion", rows=rows, quality=Measures(rows=rows, auc=auc))
    window = Window(start=start, end=start + HOUR, tally={"served": rows}, readings=(reading,))
    with workspace.ledger.transaction() as connection:
        MonitorState(last_window=window).put(connection)
        history.keep(connection, workspace, window)
    workspace.set_clock(window.end)


def test_after_a_rollback_health_is_unknown_and_recalls_the_restored_version_s_last_auc(workspace):
    close_window(workspace, "v1", 0.53)
    promote(workspace, add_version(workspace))
    for _ in range(5):
        close_window(workspace, "v2", 0.71)
    assert (health(workspace).level, len(history.recent(workspace, 100))) == ("healthy", 4)

    promoting.rollback(workspace)

    found = health(workspace)
    assert (found.level, found.headline, found.champion.version) == ("unknown", "Not measured yet", "v1")
    assert "AUC 0.53" in found.explanation
    close_window(workspace, "v1", 0.7)
    assert health(workspace).headline == "Healthy"


def test_health_is_unknown_once_monitoring_stops_or_traffic_is_too_thin(workspace):
    assert "windows of 1h" in health(workspace).explanation
    close_window(workspace, "v1", 0.7)
    close_window(workspace, "v1", 0.7, rows=10)
    assert health(workspace).headline == "Too little traffic"
    close_window(workspace, "v1", 0.7)
    workspace.set_clock(workspace.now() + 2.5 * HOUR)
    assert health(workspace).level == "healthy", "the next run is not even due"
    workspace.set_clock(workspace.now() + timedelta(days=7))
    assert (health(workspace).level, health(workspace).headline) == ("unknown", "Out of date")
