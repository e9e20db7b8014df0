"""From drift to recovery, through the command line and the real service, on default settings."""

import json
from datetime import timedelta

import httpx
import polars as pl
import pytest

from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.objectives import CLICKS
from clickgate.objectives.metrics import auc
from clickgate.runtime.children import child, clickgate_command, free_port
from clickgate.storage import partitions
from tests.health.world import HOUR, WAIT
from tests.serving.rig import as_json, eventually

LAUNCH = START + timedelta(days=2)


class Audience:
    """Sends the service an hour of impressions at a time, and then their clicks."""

    def __init__(self, workspace, client):
        self.workspace, self.client, self.time, self.sent = workspace, client, LAUNCH, 0

    def hour(self, rows, *, drift):
        self.workspace.storage.set_clock(max(self.time, self.workspace.now()))
        raw = Simulator().impressions(self.time, HOUR, rows, drift=drift)
        request = {"rows": as_json(raw.drop("click", TRUE_PROBABILITY))}
        reply = self.client.post("/predict", json=request).raise_for_status().json()
        shown = reply["impression_ids"]
        clicked = [name for name, click in zip(shown, raw["click"], strict=True) if click]
        self.client.post("/feedback", json={"shown": shown, "clicked": clicked}).raise_for_status()
        self.time, self.sent = self.time + HOUR, self.sent + rows
        eventually(
            lambda: (
                sum(p.rows for p in partitions.stored(self.workspace.ledger, partitions.PREDICTIONS))
                == self.sent
            )
        )
        self.workspace.storage.set_clock(self.time + WAIT)
        return raw.with_columns(score=pl.Series(reply["scores"]), version=pl.lit(reply["version"]))

    def is_served_by(self, version):
        try:
            return self.client.post("/predict", json={"rows": []}).json().get("version") == version
        except httpx.TransportError:
            return False


@pytest.fixture
def run(make_workspace, cli):
    def run(*arguments):
        result = cli("-C", run.workspace.root, "--json", *arguments)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    run.workspace = make_workspace("demo", clock="simulated")
    return run


@pytest.mark.slow
def test_drift_leads_to_a_new_champion_that_beats_a_control_which_never_retrains(run, tmp_path):
    workspace, port = run.workspace, free_port()
    workspace.storage.set_clock(LAUNCH)
    run("simulate", tmp_path, "--rows", 40_000, "--days", 2)
    run("ingest", tmp_path / "ads.csv", "--entity", "ad")
    run("run", tmp_path / "impressions.csv")
    assert run("monitor")["windows"] == []

    with (
        child(clickgate_command("-C", workspace.root, "serve", "--port", port)),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
    ):
        audience = Audience(workspace, client)
        eventually(lambda: audience.is_served_by("v1"), seconds=300)
        calm = pl.concat([audience.hour(5_000, drift=False) for _ in range(2)])
        before = run("monitor")
        assert (before["alerts"], before["retrain"], before["stored_rows"]) == ([], False, 10_000)

        for _ in range(3):
            audience.hour(9_000, drift=True)
        during = run("monitor")
        print(*(alert["text"] for alert in during["alerts"]), sep="\n")
        assert sorted(during["drifted"]) == ["device", "price"]
        assert "auc" in {alert["kind"] for alert in during["alerts"]}
        assert during["retrain"]

        trained = run("train")
        assert (trained["version"], trained["verdict"]) == ("v2", "pass")
        run("promote", "v2")
        eventually(lambda: audience.is_served_by("v2"))
        later = pl.concat([audience.hour(5_000, drift=True) for _ in range(2)])
        after = run("monitor")

    later.drop("score", "version").write_csv(tmp_path / "later.csv")
    control = run("predict", tmp_path / "later.csv", "--version", "v1")["scores"]
    ours, theirs = (CLICKS.measure(later["click"], scores) for scores in (later["score"], control))
    at_first = auc(calm["click"], calm["score"])
    print(f"AUC: calm {at_first:.3f}, retrained {ours.auc:.3f}, control {theirs.auc:.3f}")
    assert ours.auc > theirs.auc + 0.05
    assert ours.auc - theirs.auc > 2 / 3 * (at_first - theirs.auc), "most of what was lost is won back"
    assert ours.normalised_entropy < theirs.normalised_entropy
    assert (after["alerts"], after["retrain"], after["health"]) == ([], False, "Healthy")
