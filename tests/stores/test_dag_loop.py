"""The DAGs as under the Celery or Kubernetes executor: no task finds anything that another left on a disk."""

import shutil
import subprocess
import sys
from datetime import timedelta

import fsspec
import httpx
import polars as pl
import pytest

from clickgate.ingest.sources.simulator import START, Simulator
from clickgate.monitoring import dashboard
from clickgate.runtime.children import child, free_port
from clickgate.workflows import ingesting, status
from clickgate.workflows.workspace import Workspace
from tests.dags import dag_runs
from tests.health.test_dashboard import plotted
from tests.serving import rig

pytestmark = pytest.mark.slow

HOUR, LAUNCH = timedelta(hours=1), START + timedelta(days=4)
ON_A_NEW_MACHINE = """
import os, shutil
os.environ["AIRFLOW__CORE__EXECUTOR"] = "LocalExecutor,CeleryExecutor"
from clickgate.dags.workspace import AirflowWorkspace

def run(self, *given, run=AirflowWorkspace.run, **named):
    for path in (*self.root.iterdir(), *self.root.glob("state/*")):
        if path.is_dir() and path.name != "state":
            shutil.rmtree(path)
    return run(self, *given, **named)

AirflowWorkspace.run = run
"""


def test_logs_become_a_served_and_watched_model(make_workspace, redis, postgres, bucket, tmp_path):
    database = postgres["clickgate"]
    stores = {"files": f"{bucket}/store", "ledger": database, "feast_registry": database}
    settings = {
        "stores": stores | {"online": redis.address},
        "source": {"folder": f"{bucket}/incoming"},
        "clock": "simulated",
        "training": {"hidden": [32, 32]},
        "promotion": {"approval": "automatic"},
        "serving": {"store_timeout_ms": 30_000},
    }
    worker, server, viewer = (make_workspace(**settings) for _ in range(3))

    def set_clocks(time):
        for machine in (worker, server, viewer):
            machine.storage.set_clock(time)

    def run(*names):
        runs, log = run_dags(worker, *names, before=ON_A_NEW_MACHINE)
        assert [each["state"] for each in runs] == ["success"] * len(names), log
        return runs, log

    set_clocks(LAUNCH)
    run_dags = dag_runs.runner(tmp_path)
    Simulator().ads().write_csv(tmp_path / "ads.csv")
    ingesting.ingest(server, tmp_path / "ads.csv", entity="ad")
    with fsspec.open(f"{bucket}/incoming/log.csv", "wb") as target:
        target.write(Simulator().impressions(START, LAUNCH - START, 20_000).write_csv().encode())
    _, log = run("ingest_logs", "train_model", "promote_model")
    for line in ("Building the data set", "Training deepfwfm", "and compiling", "Judging on the holdout"):
        assert log.count(line) == 1, line
    assert status.status(Workspace.open(viewer.root)).champion == "v1"
    assert not viewer.files.find("runs") and not viewer.files.find("checkpoints")

    (bento,) = (path for path in viewer.files.find("versions") if "/bentos/" in path)
    home = {"BENTOML_HOME": str(tmp_path / "bentoml"), "BENTOML_DO_NOT_TRACK": "true"}
    subprocess.run(
        [sys.executable, "-m", "bentoml", "import", viewer.files.local(bento)], env=home, check=True
    )
    assert list((tmp_path / "bentoml").glob("models/demo/v1-*/model.*"))

    def serve_an_hour(start):
        set_clocks(start)
        raw = Simulator().impressions(start, HOUR, 500)
        clicked = raw.filter(pl.col("click") == 1)["impression_id"].to_list()
        with rig.serving(server) as client:
            client.post("/predict", json={"rows": rig.as_json(raw.drop("click"))}).raise_for_status()
            events = {"shown": raw["impression_id"].to_list(), "clicked": clicked}
            client.post("/feedback", json=events).raise_for_status()
        set_clocks(start + 2 * HOUR)
        run("monitor_drift")

    serve_an_hour(LAUNCH)
    shutil.rmtree(dashboard.folder(worker.storage))
    port = free_port()
    with (
        child(dashboard.ui_command(viewer.storage, port)),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):

        def traffic():
            return [rows for rows in (plotted(client, "Traffic") or {}).get("v1", ()) if rows]

        rig.eventually(lambda: traffic() == [500])
        serve_an_hour(LAUNCH + 2 * HOUR)
        rig.eventually(lambda: traffic() == [500, 500])
