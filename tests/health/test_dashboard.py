"""The Evidently UI, the pages beside it, and the Prometheus rules."""

import json
import re
import shutil
import subprocess
import tarfile
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
import yaml
from evidently.ui.workspace import Workspace as EvidentlyWorkspace
from prometheus_client import REGISTRY

from clickgate import monitoring
from clickgate.monitoring import dashboard
from clickgate.runtime.children import child, free_port
from clickgate.serving import metrics
from tests.serving.rig import eventually

RULES = Path(monitoring.__file__).with_name("prometheus-rules.yml")


def plotted(client, title):
    """What the UI gets for a panel: each series' values."""
    try:
        panels = client.get(f"/api/v2/dashboards/{dashboard.PROJECT_ID}").json()["panels"]
    except httpx.TransportError:
        return None
    [panel] = [panel for panel in panels if panel["title"] == title]
    asked = [
        {key: value[key] for key in ("tags", "metadata", "metric", "metric_labels")}
        for value in panel["values"]
    ]
    reply = client.post(
        f"/api/v2/snapshots/{dashboard.PROJECT_ID}/data_series_batch", json={"series_filter": asked}
    )
    return {
        series["params"]["series"]: series["values"] for series in reply.raise_for_status().json()["series"]
    }


@pytest.mark.integration
def test_a_running_ui_plots_each_new_window_and_takes_no_writes(world):
    port = free_port()
    with (
        child(dashboard.ui_command(world.workspace.storage, port)),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        eventually(lambda: plotted(client, "AUC") == {}, seconds=300)
        world.hour(), world.hour(drift=True)
        readings = [window.readings[0] for window in world.monitor().windows]
        eventually(lambda: plotted(client, "AUC") == {"v1": [round(r.quality.auc, 4) for r in readings]})
        assert plotted(client, "Traffic") == {"v1": [3_000, 3_000]}
        calm, drifted = plotted(client, "Feature drift")["device"]
        assert calm < 0.1 and drifted > 0.3
        assert plotted(client, "Drift in device") == {"device": [calm, drifted]}
        assert client.delete(f"/api/projects/{dashboard.PROJECT_ID}").status_code == 403
        foreign = {
            "X-Forwarded-For": "203.0.113.9",
            "Host": "other.example",
            "Origin": "http://other.example",
        }
        for name, value in foreign.items():
            for path in ("/", "/api/projects"):
                assert client.get(path, headers={name: value}).status_code == 403
        assert client.get("/api/projects", headers={"Origin": f"http://127.0.0.1:{port}"}).is_success


@pytest.mark.integration
def test_evidently_reads_the_reports_of_the_release_beside_new_ones_as_the_same_series(world):
    """It also fails if Evidently changes where it keeps reports, which `EvidentlyProject` relies on."""
    folder = dashboard.folder(world.workspace.storage)
    with tarfile.open(Path(__file__).parents[1] / "release/8b68a37/workspace.tar.xz") as archive:
        released = [member for member in archive if "/state/evidently/" in member.name]
        for member in released:
            member.name = member.name.removeprefix("workspace/")
        archive.extractall(world.workspace.root, released, filter="data")
    world.hour(rows=300)
    world.monitor()

    evidently = EvidentlyWorkspace(str(folder))
    runs = [evidently.get_run(dashboard.PROJECT_ID, run) for run in evidently.list_runs(dashboard.PROJECT_ID)]
    assert sorted(f"{run.timestamp:%F}" for run in runs) == ["2026-01-04", "2026-01-05"], (
        "the open one has gone"
    )
    new, old = (
        [result.metric_value_location.metric.params for result in run.metric_results.values()] for run in runs
    )
    [asked] = next(
        p for p in evidently.get_dashboard(dashboard.PROJECT_ID).panels if p.title == "Alerts"
    ).values
    for figures in (new, old):
        assert {"type": asked.metric, "name": "feedback", "series": "clicks"} in figures


@pytest.mark.integration
def test_a_window_s_report_bears_its_end_charts_every_column_and_says_if_it_was_not_judged(world):
    world.hour(rows=150), world.hour(rows=1_000)
    thin, judged = world.monitor().windows
    evidently = EvidentlyWorkspace(str(dashboard.folder(world.workspace.storage)))
    for window, says in ((thin, "judging takes 200"), (judged, "Nothing was out of line")):
        run = evidently.get_run(dashboard.PROJECT_ID, dashboard.report_id(window.start.isoformat()))
        assert run.timestamp == window.end.replace(tzinfo=None)
        shown = json.dumps([widget.dict() for widget in run.widgets], default=str)
        assert says in shown
        assert len(shown) < 6_000 * len(window.readings[0].columns), "charts carry no whole Plotly theme"
        assert all(f"column '{column.name}'" in shown for column in window.readings[0].columns)
    reading = judged.readings[0]
    assert thin.readings[0].limits == {}
    assert (
        reading.limits["calibration_low"] < reading.quality.calibration < reading.limits["calibration_high"]
    )
    assert 0.5 < reading.limits["auc"] < reading.quality.auc
    assert reading.score_distance < reading.limits["scores"]


@pytest.mark.integration
def test_a_run_killed_while_evidently_writes_leaves_a_workspace_that_opens(world, monkeypatch):
    def torn(content, file, **_):
        file.write('{"report": ')
        raise KeyboardInterrupt

    world.hour(rows=300)
    world.monitor(at=world.time)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(json, "dump", torn)
        world.monitor()
    for tag in ("open", "closed"):
        evidently = EvidentlyWorkspace(str(dashboard.folder(world.workspace.storage)))
        [run] = evidently.list_runs(dashboard.PROJECT_ID)
        assert tag in evidently.get_run(dashboard.PROJECT_ID, run).tags
        world.monitor()


@pytest.mark.integration
def test_the_report_of_an_open_window_gives_way_and_old_reports_are_dropped(make_world):
    world = make_world(monitoring={"history": "1d"})

    def reports():
        return len(list(dashboard.folder(world.workspace.storage).glob("*/snapshots/*.json")))

    world.hour(rows=300)
    world.monitor(at=world.time)
    assert reports() == 1
    world.monitor()
    assert reports() == 1
    world.monitor(at=world.time + timedelta(days=2))
    assert reports() == 1, "only that of the days without traffic"


def test_the_rules_use_only_metrics_that_the_service_exports():
    assert metrics.ROWS
    suffixes = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}
    exported = {family.name + end for family in REGISTRY.collect() for end in suffixes.get(family.type, [])}
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    used = {name for rule in rules for name in re.findall(r"(?<!:)\bclickgate_\w+", rule["expr"])}
    assert used
    assert used <= exported


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus's promtool is not installed")
def test_the_rules_fire_on_faults_and_not_on_a_healthy_service():
    result = subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("rule-cases.yml")],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
