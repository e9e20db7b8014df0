"""The DAG loop on Airflow's Celery executor, with Redis as its broker and two workers in separate folders."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import fsspec
import polars as pl
import pytest

from clickgate.cli.stack.airflow import COMMAND
from clickgate.config.loading import CONFIG_FILE, WORKSPACES_VARIABLE
from clickgate.ingest.sources.simulator import START, Simulator
from clickgate.runtime.children import child, free_port
from clickgate.workflows import overview, status
from clickgate.workflows.workspace import Workspace
from tests.dags.hosting import airflow_for, ended, patiently
from tests.serving import rig

pytestmark = pytest.mark.slow

HOUR, LAUNCH, A_RUN = timedelta(hours=1), START + timedelta(days=4), 3_000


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
    environment = airflow.environment | {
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
        api.approve(*patiently(api.awaiting_approval, A_RUN), "it is the first")
        succeeds(promotion)
        succeeds(started_by_an_asset("ads_monitor_drift"))
        assert [(made.champion, made.actor) for made in status.history(ads)] == [("v1", "admin")]

        shown = Simulator().impressions(LAUNCH, HOUR, 500)
        clicked = shown.filter(pl.col("click") == 1)["impression_id"].to_list()
        with rig.serving(ads) as client:
            client.post("/predict", json={"rows": rig.as_json(shown.drop("click"))}).raise_for_status()
            events = {"shown": shown["impression_id"].to_list(), "clicked": clicked}
            client.post("/feedback", json=events).raise_for_status()
        set_clocks(LAUNCH + 2 * HOUR)
        succeeds(api.trigger("ads_monitor_drift"))

    readings = [reading for window in overview.watched(ads, 5).windows for reading in window.readings]
    assert [(reading.version, reading.rows) for reading in readings] == [("v1", 500)]
    steps = [{*folder.glob("logs/dag_id=ads_train_model/*/task_id=*")} for folder in folders]
    assert all(steps), "both workers took part in the one training"
