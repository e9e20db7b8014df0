"""The same steps on one machine and on two Ray nodes. test_ray.py runs these in a network namespace."""

import gzip
import json
import logging
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.servers import ray_cluster
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion import formats
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.ingestion.storing import ingest
from clickgate.integrations.ray import workers_for
from clickgate.runtime.children import clickgate_command
from clickgate.storage import batches, partitions
from clickgate.training.data import shards
from clickgate.training.data.building import build_dataset
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows import scoring
from tests.serving.rig import eventually
from tests.stores import servers

SMALL_MODEL = {"hidden": [128, 128]}


@pytest.fixture
def cluster(bucket):
    import ray

    with ray_cluster.running() as nodes:
        nodes.add_node()
        nodes.add_node()
        yield nodes
        ray.shutdown()


@pytest.fixture
def pair(make_workspace, cluster, bucket, redis):
    """Makes a workspace on this machine, and one with the same settings on the cluster."""
    with servers.postgres("first", "second") as databases:

        def make(*preset, address=cluster.address, **settings):
            name, database = databases.popitem()
            stores = {"files": f"{bucket}/{name}", "ledger": database, "feast_registry": database}
            remote = {"stores": stores | {"online": redis.address}, "compute": {"ray": address}}
            return make_workspace(*preset, **settings), make_workspace(*preset, **settings, **remote)

        yield make


def run(workspace, *arguments):
    command = clickgate_command("-C", workspace.root, "--json", *arguments)
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def log_of(workspace):
    return pl.concat(
        partitions.scan(workspace.storage, p).collect() for p in partitions.stored(workspace.ledger, "log")
    )


def joined(workspace, folder):
    features = FeastStore(
        workspace.storage, workspace.config, workers=workers_for(workspace.storage, workspace.config.compute)
    )
    dataset = build_dataset(
        workspace.storage,
        workspace.config,
        features,
        folder / workspace.root.name,
        choose_boundaries(workspace.storage, workspace.config),
    )
    return pl.concat([dataset.scan("train"), dataset.scan("validation")]).collect()


def deliver(folder, rows, files):
    (folder / "logs").mkdir()
    raw = Simulator().impressions(START, timedelta(days=4), rows)
    for number, part in enumerate(raw.iter_slices(rows // files)):
        part.write_csv(folder / "logs" / f"hour-{number}.csv")
    Simulator().ads().write_csv(folder / "ads.csv")


def test_awkward_deliveries_end_as_on_one_machine(pair, tmp_path, monkeypatch, capsys):
    raw = Simulator().impressions(START, timedelta(days=2), 9_000)
    stray = raw[5_000:6_200].with_columns(
        time=pl.when(pl.int_range(pl.len()) == 7).then(pl.col("time").dt.offset_by("-9y")).otherwise("time")
    )
    texts = [
        raw[:1_500].write_csv(),
        raw[1_200:3_000].write_csv(),  # overlaps the first
        raw[:1_500].write_csv(),  # the first again
        raw[3_000:4_000].drop("click").write_csv(),  # refused, so its ids are still new in the next
        raw[3_000:5_000].write_csv(),
        raw[3_000:5_100].write_csv(),  # that one, grown
        stray.write_csv() + "a broken line\n",
        raw[6_200:6_205].write_csv(),  # too few rows to believe their times without the files before
        raw[6_205:7_500].with_columns(device=None).write_csv(),  # unlike the file before
        raw[7_500:].write_csv(),
    ]
    (folder := tmp_path / "logs").mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.csv").write_text(text)
    (folder / "8z.csv.gz").write_bytes(gzip.compress(texts[0].encode())[:-99])
    read_here, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda file, asked: read_here.append(file.path) or read(file, asked))
    columns = {"label": "click", "id": "impression_id", "categorical": ["ad_id", "device"]}
    for time_column in ({"time": "time"}, {}):
        outcomes = []
        for workspace in pair(columns=columns | time_column, entities={}):
            read_here.clear()
            result = ingest(
                workspace.storage,
                workspace.config,
                [str(folder)],
                workers=workers_for(workspace.storage, workspace.config.compute),
            )
            told = [b.model_dump(exclude={"created", "overlaps"}) for b in result.batches]
            outcomes.append((told, log_of(workspace)))
        assert outcomes[0][0] == outcomes[1][0]
        assert_frame_equal(outcomes[0][1], outcomes[1][1])
        assert result.duplicates > 1_500 and result.refused and any(b.warnings for b in result.batches)
        assert set(read_here) <= {str(folder / f"{number}.csv") for number in (5, 6, 7)}
        assert result.batches[0].id in batches.get(workspace.ledger, result.batches[1].id).overlaps
        assert not workspace.files.find("scratch")
        assert workspace.files.find("partitions") == sorted(
            p.path for p in partitions.every(workspace.ledger)
        )

    def refuse(_):
        raise InputError("That is wrong.")

    with pytest.raises(InputError, match=r"^That is wrong\.$"):
        list(workers_for(workspace.storage, workspace.config.compute).map(refuse, [1]))

    def warn(text):
        logging.getLogger("clickgate.ingest").warning(text)

    list(workers_for(workspace.storage, workspace.config.compute).map(warn, ["From a worker."]))
    assert "From a worker.\n" in capsys.readouterr().err


def test_the_main_job_gives_the_same_rows_features_and_quality(pair, cluster, tmp_path, monkeypatch):
    deliver(tmp_path, 120_000, 6)
    here, there = pair("demo", address=cluster.client_address, training=SMALL_MODEL)
    for workspace in (here, there):
        run(workspace, "ingest", tmp_path / "ads.csv", "--entity", "ad")
        assert run(workspace, "run", tmp_path / "logs")["champion"] == "v1"
    assert_frame_equal(log_of(here), log_of(there))
    monkeypatch.setattr(shards, "SHARD_ROWS", 20_000)
    assert_frame_equal(joined(here, tmp_path), joined(there, tmp_path))
    ours, theirs = (run(workspace, "gate", "v1") for workspace in (here, there))
    assert theirs["facts"]["ranks"] == 2
    aucs = [verdict["measures"]["challenger"]["auc"] for verdict in (ours, theirs)]
    print("AUC", aucs)
    assert aucs[1] == pytest.approx(aucs[0], abs=0.002)

    file = tmp_path / "logs" / "hour-5.csv"
    scores = run(there, "predict", file)["scores"]
    alone = there.with_config(there.config.model_copy(update={"compute": here.config.compute}))
    np.testing.assert_array_equal(scores, scoring.predict(alone, file).scores)
    assert [trial["number"] for trial in run(there, "tune", "--trials", 3)["trials"]] == [0, 1, 2]
    assert run(there, "doctor")["healthy"]
    assert not there.files.find("scratch") and not there.files.find("checkpoints")


def test_a_growing_cluster_always_has_tasks_that_wait_for_another_node(make_workspace, tmp_path):
    """The test plays the autoscaler: it reads the demand that an autoscaler reads, and adds a node."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    def work(number):
        while not (tmp_path / f"go-{number}").exists():
            time.sleep(0.05)
        return number

    def waiting():
        demands = get_cluster_status(nodes.address).resource_demands.ray_task_actor_demand
        return sum(tasks.count for demand in demands for tasks in demand.bundles_by_count)

    def let_go(numbers):
        for number in numbers:
            (tmp_path / f"go-{number}").touch()

    stores = {"files": "memory://clicks", "ledger": "postgresql+psycopg://127.0.0.1:1/unused"}
    with ray_cluster.running() as nodes, ThreadPoolExecutor(1) as pool:
        nodes.add_node()
        client_server = urlsplit(nodes.client_address)  # It starts after the node has said that it is up.
        eventually(lambda: servers.listening(client_server.port, client_server.hostname))
        workspace = make_workspace(stores=stores, compute={"ray": nodes.client_address})
        workers = workers_for(workspace.storage, workspace.config.compute)
        try:
            assert workers.count == 2  # so that a round of `tune`'s trials leaves one waiting
            answers = pool.submit(list, workers.map(work, range(12)))
            eventually(lambda: waiting() == 2)
            nodes.add_node()
            eventually(lambda: workers.count == 4 and waiting() == 1)
            let_go([0])
            eventually(lambda: waiting() == 3)
        finally:
            let_go(range(12))
        assert answers.result() == list(range(12))
        ray.shutdown()


def test_lost_nodes_change_no_row(pair, cluster, tmp_path, monkeypatch, capfd):
    deliver(tmp_path, 200_000, 4)
    here, there = pair("demo", training=SMALL_MODEL | {"checkpoint_every": "1s", "batch_size": 128})
    for workspace in (here, there):
        run(workspace, "ingest", tmp_path / "ads.csv", "--entity", "ad")
        run(workspace, "ingest", tmp_path / "logs")
    monkeypatch.setattr(shards, "SHARD_ROWS", 5_000)

    def is_joining():
        return any(
            "duckdb" in memory.path
            for process in cluster.processes_of_last_node()
            if process.name().startswith("ray::_run")
            for memory in process.memory_maps()
        )

    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(joined, there, tmp_path)
        eventually(lambda: rows.done() or is_joining(), seconds=300)
        assert not rows.done()
        cluster.kill_last_node()
        assert_frame_equal(joined(here, tmp_path), rows.result())

        cluster.add_node()
        trained = pool.submit(run, there, "train")
        eventually(lambda: trained.done() or there.files.find("checkpoints"), seconds=600)
        cluster.kill_last_node()
        theirs = trained.result()
    assert "Resuming training after step" in capfd.readouterr().err
    ours = run(here, "train")
    assert (theirs["verdict"], theirs["fitted_rows"]) == ("pass", ours["fitted_rows"])
    aucs = [verdict["measures"]["challenger"]["auc"] for verdict in (ours, theirs)]
    print("AUC", aucs)
    assert aucs[1] == pytest.approx(aucs[0], abs=0.002)
