"""Ray. The tests that need a cluster are in on_ray.py, and run in a network namespace of their own."""

import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.servers import ray_cluster
from clickgate.errors import ClickgateError, InputError
from clickgate.integrations.ray import workers_for
from clickgate.integrations.ray.connection import connect
from clickgate.integrations.ray.parcels import Parcel
from clickgate.integrations.ray.training import ranks_for
from clickgate.runtime.children import free_port

SHARED = {"files": "memory://clicks", "ledger": "postgresql+psycopg://127.0.0.1:1/unused"}


def workers_of(workspace):
    return workers_for(workspace.storage, workspace.config.compute)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("test_awkward_deliveries", marks=pytest.mark.integration),
        pytest.param("test_the_main_job", marks=pytest.mark.slow),
        pytest.param("test_a_growing_cluster", marks=pytest.mark.slow),
        pytest.param("test_lost_nodes", marks=pytest.mark.slow),
    ],
)
def test_on_a_cluster(name, tmp_path):
    if (isolated := ray_cluster.isolating_command()) is None:
        pytest.skip("Ray needs a network namespace of its own, and `unshare` and `ip` cannot make one here")
    inner = [sys.executable, "-m", "pytest", Path(__file__).with_name("on_ray.py"), "-k", name, "-q"]
    done = subprocess.run([*isolated, *inner, f"--basetemp={tmp_path}"], stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    if " passed" not in done.stdout.splitlines()[-1]:
        pytest.skip(done.stdout)


@pytest.mark.parametrize("stores", [{}, SHARED | {"files": "store"}, SHARED | {"ledger": "sqlite:///l.db"}])
def test_stores_that_workers_cannot_see_are_refused(make_workspace, stores):
    with pytest.raises(InputError, match="cannot see this folder"):
        workers_of(make_workspace(compute={"ray": "auto"}, stores=stores))


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "http://127.0.0.1:8265", "127.0.0.1:port"])
def test_an_address_that_names_no_cluster_starts_none(make_workspace, address):
    with pytest.raises(InputError, match="Name a running cluster"):
        list(workers_of(make_workspace(compute={"ray": address}, stores=SHARED)).map(str, [1]))


def test_a_cluster_that_is_not_there_is_named(make_workspace):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(ClickgateError, match=f"cannot connect to the cluster at {address}"):
        list(workers_of(make_workspace(compute={"ray": address}, stores=SHARED)).map(str, [1]))


def test_a_machine_that_is_no_node_is_told_the_address_that_works_from_it(make_workspace, monkeypatch):
    monkeypatch.setattr("ray.init", mock.Mock(side_effect=RuntimeError("No node info found.")))
    with (
        socket.create_server(("127.0.0.1", 0)) as head,
        pytest.raises(ClickgateError, match="ray://HOST:10001"),
    ):
        connect(
            make_workspace(
                compute={"ray": f"127.0.0.1:{head.getsockname()[1]}"}, stores=SHARED
            ).config.compute
        )


@pytest.mark.parametrize(
    ("settings", "cpus", "gpus", "asked"),
    [
        ({}, [16, 4], [], (2, 4, False)),
        ({}, [16, 16], [4], (4, 4, True)),
        ({"training": {"ranks": 4}}, [8, 8], [], (4, 4, False)),
        ({"training": {"ranks": 4}, "compute": {"rank_cpus": 8}}, [8], [], (4, 8, False)),
        ({"training": {"ranks": 4}, "compute": {"rank_gpu": True, "rank_cpus": 4}}, [], [], (4, 4, True)),
        ({}, [], [], (1, 1, False)),
    ],
)
def test_ranks_fit_the_running_nodes_unless_settings_ask_for_more(
    make_workspace, settings, cpus, gpus, asked
):
    assert ranks_for(make_workspace(**settings).config, cpus, gpus) == asked


def test_a_connection_that_the_head_drops_at_once_is_made_again(make_workspace, monkeypatch):
    monkeypatch.setattr("ray.init", init := mock.Mock(side_effect=[ConnectionAbortedError, None]))
    monkeypatch.setattr("clickgate.integrations.ray.connection._connected_to", [])
    with socket.create_server(("127.0.0.1", 0)) as head:
        connect(
            make_workspace(
                compute={"ray": f"ray://127.0.0.1:{head.getsockname()[1]}"}, stores=SHARED
            ).config.compute
        )
    assert init.call_count == 2


@pytest.mark.parametrize("store", ["storage", "files"])
def test_a_worker_reads_addresses_from_its_own_environment_and_keeps_no_copy(
    make_workspace, monkeypatch, store
):
    monkeypatch.setenv("CLICKS_BUCKET", "memory://senders-secret")
    workspace = make_workspace(stores=SHARED | {"files": "${CLICKS_BUCKET}/files"})
    assert "senders-secret" in workspace.files.address

    def work(given):
        files = getattr(given, "files", given)
        files.write("rows", b"a user's rows")
        return files.address, files.local("rows")

    parcel = Parcel.of(partial(work, getattr(workspace, store)))
    monkeypatch.setenv("CLICKS_BUCKET", "memory://workers-own")
    address, copy = parcel.run()

    assert b"senders-secret" not in parcel.work and "workers-own" in address
    assert not copy.exists() and not copy.is_relative_to(workspace.root)


@pytest.mark.integration
def test_without_the_setting_ray_is_not_imported(make_workspace):
    program = (
        "import sys, clickgate.components.tasks, clickgate.workflows.main_job, clickgate.workflows.tuning\n"
        "from clickgate.integrations.ray import builder_for, workers_for\n"
        "from clickgate.workflows.workspace import Workspace\n"
        "workspace = Workspace.open(sys.argv[1])\n"
        "builder_for(workspace.storage, workspace.config)\n"
        "list(workers_for(workspace.storage, workspace.config.compute).map(str, [1]))\n"
        "sys.exit('ray' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, make_workspace().root], check=True)
