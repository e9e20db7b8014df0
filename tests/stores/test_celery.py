"""The DAG loop on Airflow's Celery executor, with Redis as its broker and two workers in separate folders.

As under the Kubernetes executor, no task finds anything that another left on a disk.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import fsspec
import httpx
import polars as pl
import pytest

from clickgate.cli.stack.airflow import COMMAND
from clickgate.config.loading import CONFIG_FILE, WORKSPACES_VARIABLE
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.monitoring import dashboard
from clickgate.runtime.children import child, free_port
from clickgate.workflows import overview, status
from clickgate.workflows.workspace import Workspace
from tests.dags.hosting import TRAINING_STEPS, airflow_for, ended, patiently, question_of
from tests.health.test_dashboard import plotted
from tests.serving import rig

pytestmark = pytest.mark.slow

HOUR, LAUNCH, A_RUN = timedelta(hours=1), START + timedelta(days=4), 3_000
WORKERS_DAG_FILE = """
import shutil
from clickgate import airflow_dags
from clickgate.dags.workspace import AirflowWorkspace

def on_a_new_machine(self, *given, run=AirflowWorkspace.run, **named):
    for path in (*self.root.iterdir(), *self.root.glob("state/*")):
        if path.is_dir() and path.name != "state":
            shutil.rmtree(path)
    return run(self, *given, **named)

AirflowWorkspace.run = on_a_new_machine
globals().update(airflow_dags())
"""


@pytest.fixture
def celery(tmp_path_factory, redis):
    """The environment variables that put Airflow on Celery."""
    folder, pins = tmp_path_factory.mktemp("celery"), Path(__file__).with_name("celery.txt")
    install = ["pip", "install", "--python", sys.executable, "--target", folder, "--no-deps", "-r", pins]
    subprocess.run([Path(sys.executable).with_name("uv"), *install], check=True)
    broker = redis.address.removesuffix("/1") + "/2"
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": broker,
        "AIRFLOW__CELERY__RESULT_BACKEND": broker,
        "AIRFLOW__CELERY__OPERATION_TIMEOUT": "120",
        "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
    }


def start_worker(cleanup, airflow, folder, workspaces):
    """It has only each workspace's settings. Like a pod, it is told that the executor is local."""
    roots = [folder / workspace.config.name for workspace in workspaces]
    for root, workspace in zip(roots, workspaces, strict=True):
        root.mkdir(parents=True)
        shutil.copy(workspace.root / CONFIG_FILE, root)
    (folder / "dags").mkdir()
    (folder / "dags" / "all_workspaces.py").write_text(WORKERS_DAG_FILE)
    environment = airflow.environment | {
        "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags"),
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(folder / "logs"),
        WORKSPACES_VARIABLE: os.pathsep.join(map(str, roots)),
    }
    command = [*COMMAND, "celery", "worker", "--skip-serve-logs", "--concurrency", "1", "-H", folder.name]
    log = cleanup.enter_context((folder / "worker.log").open("w"))
    cleanup.enter_context(child(command, environment=environment, folder=folder, stdout=log, stderr=log))
    return Workspace.open(roots[0])


def test_logs_become_an_approved_served_and_watched_model(
    make_workspace, celery, redis, postgres, bucket, tmp_path
):
    ledger = postgres["clickgate"]
    stores = {"files": f"{bucket}/store", "ledger": ledger, "feast_registry": ledger, "online": redis.address}
    by_hand = {"ingest": None, "monitor": None}
    ads = make_workspace(
        name="ads",
        stores=stores | {"airflow": postgres["airflow"]},
        source={"folder": f"{bucket}/incoming"},
        clock="simulated",
        schedules=by_hand,
        training={"hidden": [32, 32]},
        serving={"store_timeout_ms": 30_000},
        airflow={"port": free_port()},
    )
    embedded = make_workspace(name="embedded", schedules=by_hand)
    log = Simulator().impressions(START, LAUNCH - START, 20_000)
    for name, rows in (("ad/ads.csv", Simulator().ads()), ("log.csv", log)):
        with fsspec.open(f"{bucket}/incoming/{name}", "wb") as target:
            target.write(rows.write_csv().encode())

    with airflow_for(ads, embedded, settings=celery) as (airflow, api), ExitStack() as cleanup:
        folders = [tmp_path / "first", tmp_path / "second"]
        machines = [ads, *(start_worker(cleanup, airflow, folder, [ads, embedded]) for folder in folders)]

        def set_clocks(time):
            for machine in machines:
                machine.storage.set_clock(time)

        def succeeds(run):
            run = ended(api, run, A_RUN)
            assert run["state"] == "success", run
            return run

        def started_by_an_asset(dag):
            return patiently(lambda: api.runs(dag))[0]

        set_clocks(LAUNCH)
        refused = ended(api, api.trigger("embedded_ingest_logs"), A_RUN)
        assert "cannot see this folder. Set stores.ledger" in refused["errors"]
        assert not [*tmp_path.glob("*/embedded/state/ledger")]

        succeeds(api.trigger("ads_ingest_logs"))
        succeeds(started_by_an_asset("ads_train_model"))
        promotion = started_by_an_asset("ads_promote_model")
        api.approve(question_of(api, promotion, ads, A_RUN), "it is the first")
        succeeds(promotion)
        succeeds(started_by_an_asset("ads_monitor_drift"))
        assert [(made.champion, made.actor) for made in status.history(ads)] == [("v1", "admin")]
        assert not ads.files.find("runs") and not ads.files.find("checkpoints")

        def serve_an_hour(start):
            set_clocks(start)
            shown = Simulator().impressions(start, HOUR, 500)
            clicked = shown.filter(pl.col("click") == 1)["impression_id"].to_list()
            with rig.serving(ads) as client:
                client.post("/predict", json={"rows": rig.as_json(shown.drop("click"))}).raise_for_status()
                events = {"shown": shown["impression_id"].to_list(), "clicked": clicked}
                client.post("/feedback", json=events).raise_for_status()
            set_clocks(start + 2 * HOUR)
            succeeds(api.trigger("ads_monitor_drift"))

        def traffic():
            return [rows for rows in (plotted(viewer, "Traffic") or {}).get("v1", ()) if rows]

        # The dashboards run on a machine that wrote none of the reports.
        serve_an_hour(LAUNCH)
        cleanup.enter_context(child(dashboard.ui_command(ads.storage, port := free_port())))
        viewer = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        patiently(lambda: traffic() == [500])
        serve_an_hour(LAUNCH + 2 * HOUR)
        patiently(lambda: traffic() == [500, 500])

    readings = [reading for window in overview.watched(ads).windows for reading in window.readings]
    assert [(reading.version, reading.rows) for reading in readings] == [("v1", 500)] * 2
    steps = [[*folder.glob("logs/dag_id=ads_train_model/*/task_id=*/*.log")] for folder in folders]
    assert all(steps), "both workers took part in the one training"
    logged = "".join(path.read_text() for paths in steps for path in paths)
    assert {line: logged.count(line) for line in TRAINING_STEPS} == dict.fromkeys(TRAINING_STEPS, 1)

    (bento,) = (path for path in ads.files.find("versions") if "/bentos/" in path)
    home = {"BENTOML_HOME": str(tmp_path / "bentoml"), "BENTOML_DO_NOT_TRACK": "true"}
    subprocess.run([sys.executable, "-m", "bentoml", "import", ads.files.local(bento)], env=home, check=True)
    assert list((tmp_path / "bentoml").glob("models/ads/v1-*/model.*"))
