"""The main job with files in S3, the ledger and Feast's registry in PostgreSQL, and features in Redis."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import fsspec
import httpx
import numpy as np
import pytest
import sqlalchemy as sa

from clickgate.cli.stack.airflow import COMMAND, Airflow
from clickgate.config.loading import CONFIG_FILE
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.registry import versions
from clickgate.runtime.children import clickgate_command
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration

SMALL_MODEL = {"training": {"hidden": [32, 32]}}


@pytest.fixture
def workspace(make_workspace, redis, postgres, bucket, monkeypatch):
    monkeypatch.setenv("TEST_DATABASE", postgres["clickgate"])
    monkeypatch.setenv("TEST_REDIS", redis.address)
    stores = {
        "files": f"{bucket}/store",
        "ledger": "${TEST_DATABASE}",
        "feast_registry": "${TEST_DATABASE}",
        "online": "${TEST_REDIS}",
    }
    # Without a cache every request needs Redis, so each one shows whether it is there.
    serving = {"cache_entries": 0, "store_timeout_ms": 30_000}
    return make_workspace("demo", stores=stores, serving=serving, **SMALL_MODEL)


def run(workspace, *arguments):
    command = clickgate_command("-C", workspace.root, "--json", *arguments)
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_two_servers_follow_the_main_job_and_a_promotion_and_ride_out_restarts_of_redis(
    workspace, redis, bucket, tmp_path
):
    raw = Simulator().impressions(START, timedelta(days=4), 20_000)
    for name, frame in (("log", raw), ("ads", Simulator().ads())):
        with fsspec.open(f"{bucket}/raw/{name}.csv", "wb") as target:
            target.write(frame.write_csv().encode())
    run(workspace, "ingest", f"{bucket}/raw/ads.csv", "--entity", "ad")
    result = run(workspace, "run", f"{bucket}/raw/log.csv")
    assert (result["rows"], result["verdict"], result["champion"]) == (20_000, "pass", "v1")
    assert not (workspace.root / "store").exists()
    assert not [path for name in ("ledger", "feast") for path in workspace.storage.state(name).glob("*.db")]

    schema = workspace.config.log_schema
    joined = FeastStore(workspace.storage, workspace.config).join(
        as_stored(raw.tail(40), schema).drop("_time"), schema
    )
    assert joined["ad_clicks"].null_count() < 40
    models = {"v1": versions.load_model(workspace.files, versions.get(workspace.ledger, "v1"))}
    body = {"rows": rig.as_json(raw.tail(40).drop("time", "impression_id"))}
    # The second server stands for another machine: it has the configuration and nothing else.
    elsewhere = Workspace.create(tmp_path, (workspace.root / CONFIG_FILE).read_text())
    replies, done = {}, threading.Event()

    def keep_asking(url):
        with httpx.Client(trust_env=False, timeout=120) as client:
            while not done.wait(0.1):
                replies[url].append(client.post(f"{url}/predict", json=body).raise_for_status().json())

    def both_answer(version, *, degraded):
        seen = {url: len(answers) for url, answers in replies.items()}
        wanted = (version, degraded)
        for url, since in seen.items():
            rig.eventually(
                lambda url=url, since=since: (
                    any(load.done() and load.result() for load in loads)
                    or any((r["version"], r["degraded"]) == wanted for r in replies[url][since:])
                ),
                seconds=300,
            )

    with ExitStack() as stack:
        replies |= {
            stack.enter_context(rig.running(each.storage, each.config.serving)): []
            for each in (workspace, elsewhere)
        }
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(done.set)
        loads = [pool.submit(keep_asking, url) for url in replies]
        both_answer("v1", degraded=False)

        _, models["v2"] = rig.add_version(workspace, joined)
        run(workspace, "promote", "v2")
        both_answer("v2", degraded=False)

        for lose_data in (False, True):
            redis.stop(lose_data=lose_data)
            both_answer("v2", degraded=True)
            redis.start()
            both_answer("v2", degraded=False)
        done.set()
        for load in loads:
            load.result()

    every = [reply for answers in replies.values() for reply in answers]
    expected = {name: model.score(joined) for name, model in models.items()}
    for reply in every:
        if not reply["degraded"]:
            np.testing.assert_allclose(reply["scores"], expected[reply["version"]], atol=1e-6)
    assert rig.stored(workspace).height == 40 * len(every)


def test_airflow_keeps_its_database_in_postgresql(make_workspace, postgres):
    address = postgres["airflow"]
    workspace = make_workspace("demo", stores={"airflow": address})
    environment = os.environ | Airflow.of(workspace).environment
    for step in (["db", "migrate"], ["dags", "reserialize"]):
        subprocess.run([*COMMAND, *step], env=environment, check=True)
    with sa.create_engine(address, poolclass=sa.NullPool).connect() as connection:
        assert "train_model" in connection.scalars(sa.text("SELECT dag_id FROM dag")).all()
