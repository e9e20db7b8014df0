"""The DAGs as a team's own Airflow loads them: from one short file, beside a package called `dags`."""

import json
import os
import subprocess
import sys

import pytest

DAG_FILE = """
import dags.theirs
from clickgate import airflow_dags
globals().update(airflow_dags({!r}, {!r}))
"""
DESCRIBE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1], safe_mode=True)
heavy = {"torch", "feast", "kfp", "bentoml", "evidently", "great_expectations"}
def assets(dag):
    condition = getattr(dag.timetable, "asset_condition", None)
    return sorted(asset.name for asset in getattr(condition, "objects", ()))
print(json.dumps({
    "errors": bag.import_errors,
    "heavy": sorted(heavy & set(sys.modules)),
    "dags": {
        name: {
            "described": bool(dag.description and dag.doc_md),
            "form": list(dag.params),
            "holds": "holds" in dag.params and dag.params.get_param("holds").schema["enum"],
            "tasks": dag.task_ids,
            "follows": assets(dag),
            "emits": sorted(asset.name for task in dag.tasks for asset in task.outlets),
        }
        for name, dag in bag.dags.items()
    },
}))
"""
NAMES = (
    "ingest_logs",
    "train_model",
    "promote_model",
    "monitor_drift",
    "update_online",
    "rollback_model",
    "manage_batch",
    "tune_model",
    "erase_rows",
)


@pytest.fixture(scope="module")
def loaded(make_workspace, tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    ads = make_workspace(name="ads")
    feed = make_workspace(name="feed", model="fm-ftrl", promotion={"approval": "automatic"})
    (home / "dags").mkdir()
    (home / "dags" / "__init__.py").touch()
    (home / "dags" / "theirs.py").touch()
    (home / "dags" / "ours.py").write_text(DAG_FILE.format(str(ads.root), str(feed.root)))
    environment = os.environ | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300"}
    command = [sys.executable, "-c", DESCRIBE, home / "dags"]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_each_workspace_gets_nine_described_dags_with_forms_and_no_heavy_import(loaded):
    assert (loaded["errors"], loaded["heavy"]) == ({}, [])
    assert set(loaded["dags"]) == {f"{site}_{name}" for site in ("ads", "feed") for name in NAMES}
    assert all(dag["described"] for dag in loaded["dags"].values())
    without_form = {name for name, dag in loaded["dags"].items() if not dag["form"]}
    assert without_form == {"ads_erase_rows", "feed_erase_rows"}, "Airflow would keep the erased values"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("ads_ingest_logs", "ads_train_model"),
        ("ads_train_model", "ads_promote_model"),
        ("ads_promote_model", "ads_monitor_drift"),
        ("ads_monitor_drift", "ads_train_model"),
        ("feed_ingest_logs", "feed_update_online"),
    ],
)
def test_dags_are_chained_by_assets(loaded, earlier, later):
    assert set(loaded["dags"][earlier]["emits"]) & set(loaded["dags"][later]["follows"])


def test_the_ingest_form_offers_only_side_tables_that_exist(loaded):
    assert loaded["dags"]["ads_ingest_logs"]["holds"] == ["impressions", "clicks", "side table: ad"]


def test_settings_decide_who_approves_and_whether_snapshots_promote_themselves(loaded):
    tasks = {name: dag["tasks"] for name, dag in loaded["dags"].items()}
    assert "approve" in tasks["ads_promote_model"]
    assert "approve" not in tasks["feed_promote_model"]
    assert "promote" in tasks["feed_update_online"]
    assert "promote" not in tasks["ads_update_online"]
