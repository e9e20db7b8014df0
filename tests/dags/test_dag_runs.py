"""DAGs run by Airflow's own `dag.test()`, each task calling its workflow in a child process."""

import pytest

import clickgate
from clickgate.storage import partitions
from clickgate.training.ftrl import learner
from tests.dags import dag_runs
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def run_dags(tmp_path_factory):
    return dag_runs.runner(tmp_path_factory.mktemp("airflow"))


def with_days(workspace, *rows):
    for day, count in enumerate(rows):
        frame = stored_rows(workspace.config.log_schema, count, day=day, days=1)
        partitions.append(workspace.storage, partitions.LOG, frame)
    return workspace


def test_update_online_learns_gates_a_snapshot_and_promotes_it_once(make_workspace, run_dags):
    workspace = with_days(make_workspace(model="fm-ftrl", entities={}), 20_000, 5_000)

    (first, again), _ = run_dags(workspace, "update_online", "update_online")

    assert first["tasks"] == dict.fromkeys(("update", "gate_snapshot", "promote"), "success")
    assert first["results"]["update"]["rows"] == learner.current(workspace.ledger).marks[-1].rows == 25_000
    assert first["results"]["gate_snapshot"]["measures"]["challenger"]["rows"] == 5_000
    assert (again["state"], again["tasks"]["promote"]) == ("success", "skipped")
    assert again["results"]["update"]["rows"] == 0
    assert [version.version for version in clickgate.status(workspace.root).versions] == ["v1"]
    assert clickgate.status(workspace.root).champion == "v1"


def test_tune_model_searches_and_registers_nothing(make_workspace, run_dags):
    workspace = with_days(make_workspace(model="fm-ftrl", entities={}), 4_000)
    (run,), _ = run_dags(workspace, "tune_model")
    assert (run["state"], len(run["results"]["tune"]["trials"])) == ("success", 30)
    assert not clickgate.status(workspace.root).versions


def test_workers_on_other_machines_may_not_each_keep_a_ledger(make_workspace, run_dags):
    before = 'import os; os.environ["AIRFLOW__CORE__EXECUTOR"] = "LocalExecutor,CeleryExecutor"'
    for shared, state in ((False, "failed"), (True, "success")):
        workspace = make_workspace(entities={}, airflow={"shared_folder": shared})
        (run,), _ = run_dags(workspace, "ingest_logs", before=before)
        assert (run["state"], workspace.storage.ledger_file.exists()) == (state, shared)
