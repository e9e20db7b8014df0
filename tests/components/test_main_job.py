"""The main job on simulated logs, through the command line and the real tools."""

import json
import logging
import os
import shutil
import sys
from datetime import timedelta

import httpx
import numpy as np
import polars as pl
import pytest
import yaml

import clickgate
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.storing import ingest
from clickgate.models import weights
from clickgate.objectives.metrics import auc
from clickgate.registry import verdicts, versions
from clickgate.runtime.folders import CORE, TOOL_FOLDERS
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.job import Job
from clickgate.workflows import training
from tests.components.small import reconfigured
from tests.programs import scores_beside_own_packages
from tests.serving.rig import running

pytestmark = pytest.mark.integration


def later_log(workspace, day=4, rows=6_000):
    path = workspace.root / f"day-{day}.csv"
    Simulator().impressions(START + timedelta(days=day), timedelta(days=1), rows).write_csv(path)
    return path


def result_of(cli, workspace, *arguments, status=0):
    done = cli("-C", workspace.root, *arguments, "--json")
    assert done.exit_code == status, done.stderr
    return json.loads(done.stdout)


def test_run_ends_with_a_pruned_champion_that_has_learned_most_of_what_can_be(first_run, workspace, cli):
    result = first_run.result
    assert (result["rows"], result["verdict"], result["champion"]) == (30_000, "pass", "v1")
    assert result["sparsity"] == pytest.approx({"D": 0.99, "R": 0.95, "F": 0.4}, abs=0.009)
    log = later_log(workspace)
    truth = pl.read_csv(log)
    best = auc(truth["click"].to_numpy(), truth[TRUE_PROBABILITY].to_numpy())
    assert best - 0.06 < result_of(cli, workspace, "evaluate", log)["auc"] < best + 0.005


def test_the_holdout_comes_after_everything_that_the_model_has_seen(workspace):
    manifest, verdict = (
        versions.get(workspace.ledger, "v1").manifest,
        verdicts.latest(workspace.ledger, "v1").verdict,
    )
    assert manifest.seen_through < verdict.first_time
    lineage = manifest.lineage
    assert lineage.fitted_through == manifest.seen_through
    assert (lineage.validation_rows, lineage.fitted_rows) == (3_000, lineage.train_rows + 3_000)
    assert lineage.fitted_rows + verdict.rows == 30_000 and 4_000 < verdict.rows <= 6_000


def test_the_next_day_s_run_continues_the_champion_and_a_full_retrain_can_be_asked_for(workspace, cli):
    ran = result_of(cli, workspace, "run", later_log(workspace))
    assert (ran["version"], ran["continued_from"], ran["champion"]) == ("v2", "v1", "v2")
    assert ran["fitted_rows"] + ran["measures"]["challenger"]["rows"] == 36_000
    assert result_of(cli, workspace, "train")["version"] == "v2"
    assert training.plan(workspace, full=True).data.continues is None


def test_running_again_stores_nothing_and_gives_the_same_version(first_run, workspace, cli):
    again = result_of(cli, workspace, "run", first_run.log)
    assert (again["rows"], again["duplicates"], again["version"]) == (0, 30_000, "v1")
    assert len(result_of(cli, workspace, "history")["history"]) == 1


@pytest.mark.parametrize("timed", [True, False], ids=["as of its own time", "as of the latest"])
def test_predict_the_service_and_the_api_agree_with_the_pruned_torch_model(first_run, workspace, cli, timed):
    rows = pl.read_csv(first_run.log).drop("click")[::150]
    rows = rows if timed else rows.drop("time")
    number = pl.int_range(pl.len())
    for offset, name in enumerate(("ad_id", "user_id", "site", "interests")):
        rows = rows.with_columns(
            pl.when(number % 9 == offset).then(pl.lit("unseen")).otherwise(name).alias(name)
        )
    for offset, name in enumerate(("ad_id", "price", "device", "interests")):
        rows = rows.with_columns(pl.when(number % 7 != offset).then(name).alias(name))
    path = workspace.root / "unlabelled.csv"
    rows.write_csv(path)
    version, schema = versions.get(workspace.ledger, "v1"), workspace.config.log_schema
    network = weights.load(workspace.files.local(f"{version.folder}/{PRUNED_WEIGHTS_FILE}"))
    (read,) = read_for_scoring(str(path), workspace.config, schema)
    expected = network.score(FeastStore(workspace.storage, workspace.config).join(read, schema))

    printed = np.array(cli("-C", workspace.root, "predict", path).stdout.split(), dtype=float)
    with running(workspace.storage, workspace.config.serving) as url:
        reply = httpx.post(f"{url}/predict", json={"rows": rows.to_dicts()}, timeout=120).json()
    model = clickgate.load(workspace.root)

    assert expected.std() > 0.03
    for scores in (printed, reply["scores"], model.predict(rows), model.predict(rows.to_pandas())):
        np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert reply["version"] == model.version == "v1"
    assert (
        sum(part.rows for part in partitions.stored(workspace.ledger, partitions.PREDICTIONS)) == rows.height
    )


def test_a_worse_challenger_with_other_columns_is_refused_and_its_reason_kept(workspace, cli):
    blinkered = {"numeric": ["price"], "categorical": ["country"], "multi": []}
    workspace = reconfigured(workspace, columns=blinkered, entities={}, model="lr")

    refused = result_of(cli, workspace, "run", later_log(workspace), status=3)

    assert (refused["version"], refused["verdict"], refused["champion"]) == ("v2", "fail", "v1")
    assert refused["measures"]["challenger"]["auc"] < refused["measures"]["champion"]["auc"] - 0.05
    assert "champion" in result_of(cli, workspace, "status")["versions"][1]["reason"]
    assert "verdict on v2 is fail" in result_of(cli, workspace, "promote", "v2", status=3)["error"]

    workspace.files.write(f"{versions.get(workspace.ledger, 'v1').folder}/{MODEL_FILE}", b"damaged")
    assert "checksum" in result_of(cli, workspace, "gate", "v2", status=3)["reason"]


def test_a_python_caller_s_logging_gets_the_steps_of_one_process_and_the_result_their_warnings(
    workspace, caplog, capfd, monkeypatch
):
    own = logging.getLogger("clickgate")
    monkeypatch.setattr(own, "handlers", [])  # as it is before any command has run in this process
    monkeypatch.setattr(own, "propagate", True)
    workspace, warning = reconfigured(workspace, model="lr", derived={"one": "1"}), "A checkpoint was lost."
    planned = training.plan(workspace)
    Job.of(workspace.storage, workspace.config, planned.data).report_warnings(
        workspace.files, "prune", [warning]
    )

    with caplog.at_level(logging.INFO, "clickgate"):
        trained = training.finish(workspace, planned)

    steps = [record for record in caplog.records if record.name == "clickgate.components.tasks"]
    assert (steps[0].message, steps[-1].message) == ("Building the data set", "Judging on the holdout")
    (host,) = {record.process for record in steps}
    assert host != os.getpid()
    assert "Epoch 1: validation AUC" in caplog.text
    assert capfd.readouterr() == ("", "")
    assert trained.warnings[0].startswith("Nothing uses derived.one") and trained.warnings[1:] == (warning,)


def test_a_component_s_own_words_reach_the_user(workspace, cli):
    workspace = reconfigured(workspace, training={"learning_rate": 1e30})
    done = cli("-C", workspace.root, "train")
    assert done.exit_code != 0
    assert "NaN" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert len(versions.every(workspace.ledger)) == 1


def test_a_snapshot_of_the_learner_is_judged_on_partitions_that_it_has_not_learned(workspace, cli):
    result_of(cli, workspace, "update")
    assert result_of(cli, workspace, "snapshot", status=3)["version"] is None
    result_of(cli, workspace, "ingest", later_log(workspace))
    result_of(cli, workspace, "update")

    judged = json.loads(cli("-C", workspace.root, "snapshot", "--json").stdout)

    assert (judged["version"], judged["model"], judged["compared_with"]) == ("v2", "fm-ftrl", "v1")
    assert versions.get(workspace.ledger, "v2").manifest.lineage.train_rows == 30_000
    assert judged["measures"]["challenger"]["rows"] == 6_000
    assert judged["measures"]["challenger"]["auc"] > 0.7


def test_the_pipeline_compiles_to_yaml_with_typed_artifacts_and_the_configured_resources(workspace, cli):
    settings = {
        "image": "team/clickgate:7",
        "memory": "8Gi",
        "gpus": 1,
        "secrets": {"stores": ["DB_PASSWORD"]},
    }
    target = reconfigured(workspace, kubeflow=settings).root / "pipeline.yaml"
    result_of(cli, workspace, "pipeline", target)

    pipeline, platform = yaml.safe_load_all(target.read_text())

    steps = ["build-dataset", "compile-model", "gate", "prune", "register", "train"]
    assert sorted(pipeline["root"]["dag"]["tasks"]) == steps
    outputs = pipeline["components"]["comp-train"]["outputDefinitions"]["artifacts"]
    assert {kind["artifactType"]["schemaTitle"] for kind in outputs.values()} == {
        "system.Model",
        "system.Metrics",
    }
    containers = {name: spec["container"] for name, spec in pipeline["deploymentSpec"]["executors"].items()}
    assert {(c["image"], c["resources"]["resourceMemoryLimit"]) for c in containers.values()} == {
        ("team/clickgate:7", "8Gi")
    }
    assert {name for name, c in containers.items() if "accelerator" in c["resources"]} == {
        "exec-train",
        "exec-prune",
    }
    assert json.dumps(platform).count('"envVar": "DB_PASSWORD"') == len(steps)


def test_a_program_with_its_own_feature_repo_and_serving_scores_from_a_bare_checkout(workspace, tmp_path):
    checkout, rows = tmp_path / "checkout", later_log(workspace, rows=50)
    shutil.copytree(
        CORE, checkout / "clickgate", ignore=lambda at, _: TOOL_FOLDERS if at == str(CORE) else ()
    )
    for name in TOOL_FOLDERS:
        shutil.copytree(CORE.parent / name, checkout / name)

    scores = scores_beside_own_packages(
        sys.executable, workspace.root, rows, os.environ | {"PYTHONPATH": str(checkout)}
    )

    assert scores == pytest.approx(clickgate.load(workspace.root).predict(pl.read_csv(rows)).tolist())


def test_a_join_publishes_the_partitions_that_a_killed_ingest_left_unpublished(workspace):
    model, rows = clickgate.load(workspace.root), pl.read_csv(later_log(workspace, day=5, rows=50))
    before = model.predict(rows)
    ingest(workspace.storage, workspace.config, [str(later_log(workspace))])

    caught_up = model.predict(rows)

    FeastStore(workspace.storage, workspace.config).publish()
    assert caught_up.tolist() == model.predict(rows).tolist() != before.tolist()
