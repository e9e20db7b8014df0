"""Tracking, against a real MLflow server on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import fsspec
import httpx
import pytest
from mlflow import MlflowClient

import clickgate
from clickgate.integrations.mlflow import Tracker
from clickgate.runtime.children import child, free_port
from clickgate.storage.manifest import MODEL_FILE
from tests.registry.ledgers import add_version, judge, promote
from tests.serving.rig import eventually
from tests.stores.conftest import bucket  # noqa: F401
from tests.training.search.conftest import SETTINGS

pytestmark = pytest.mark.integration


@contextmanager
def mlflow_server(folder, port):
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination",
        str(folder),
    ]

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with child(
        command,
        environment=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        folder=folder,
    ):
        eventually(answers)
        yield MlflowClient(*[f"http://127.0.0.1:{port}"] * 2)


def test_mlflow_gets_every_training_and_trial_follows_the_ledger_and_stops_nothing(trained, tmp_path, capsys):
    root = shutil.copytree(trained, tmp_path / "copy")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        settings = SETTINGS.replace("fwfm", "fm-ftrl") + f"tracking: {{mlflow: 'http://127.0.0.1:{port}'}}\n"
        (root / "clickgate.yaml").write_text(settings)
        assert clickgate.promote(root, "v1").champion == "v1"
    assert "MLflow did not take this" in capsys.readouterr().err

    with mlflow_server(tmp_path, port) as mlflow:

        def served():
            aliases = mlflow.get_registered_model("planted").aliases
            return {
                a: mlflow.get_model_version("planted", n).tags["clickgate.version"]
                for a, n in aliases.items()
            }

        clickgate.train(root)
        assert served() == {"champion": "v1"}
        clickgate.promote(root, "v2", override=True, reason="a test")
        assert served() == {"champion": "v2"}
        clickgate.rollback(root)
        assert served() == {"champion": "v1"}
        tried = clickgate.try_settings(root, {"derived": {"a b/c": "1"}, "columns": {"numeric": ["a b/c"]}})
        clickgate.tune(root, trials=1)

        runs = mlflow.search_runs([mlflow.get_experiment_by_name("planted").experiment_id])
        named = {run.info.run_name: run for run in runs}
        assert sorted(run.info.run_name for run in runs) == [
            "changes 1",
            "today's settings",
            "tune 0: finished",
            "v1",
            "v2",
        ]
        first, gated = named["v1"], clickgate.verdict(root, "v1")
        assert (first.data.params["model"], first.data.params["training.epochs"]) == ("fwfm", "6")
        assert first.data.metrics["challenger_auc"] == gated.measures["challenger"].auc
        assert len(mlflow.get_metric_history(first.info.run_id, "validation_auc")) >= 3
        report = mlflow.download_artifacts(first.info.run_id, "report.html", str(tmp_path))
        assert (tmp_path / report).read_text() == gated.report.read_text()
        assert named["changes 1"].data.metrics["gain_low"] == tried.trials[0].gain.low


@pytest.mark.slow
def test_aliases_follow_and_no_run_repeats_while_uploads_fail_and_after_the_experiment_is_deleted(
    make_workspace,
    tmp_path,
    bucket,  # noqa: F811
    capsys,
):
    port, s3 = free_port(), fsspec.filesystem("s3")
    workspace = make_workspace(name="ads", tracking={"mlflow": f"http://127.0.0.1:{port}"})
    with mlflow_server(tmp_path, port) as mlflow:

        def champion():
            return mlflow.get_model_version_by_alias("ads", "champion").tags["clickgate.version"]

        def runs(experiment):
            found = mlflow.search_runs([mlflow.get_experiment_by_name(experiment).experiment_id])
            return [run.info.run_name for run in found]

        first = mlflow.create_experiment("ads", artifact_location="s3://not-yet/artifacts")
        promote(workspace, add_version(workspace))
        for _ in range(2):
            Tracker(workspace.storage, workspace.config).copy_changes()
            assert "MLflow did not take this" in capsys.readouterr().err
        assert (champion(), runs("ads")) == ("v1", ["v1"])

        s3.mkdir("not-yet")
        mlflow.delete_model_version("ads", "1")
        Tracker(workspace.storage, workspace.config).copy_changes()
        assert sorted(path.rpartition("/")[2] for path in s3.find("not-yet")) == [MODEL_FILE, "report.html"]
        assert (champion(), runs("ads")) == ("v1", ["v1"])

        mlflow.delete_experiment(first)
        judge(workspace, "v1", "pass")
        promote(workspace, add_version(workspace))
        Tracker(workspace.storage, workspace.config).copy_changes()
        assert (champion(), runs("ads (2)")) == ("v2", ["v2"])
        assert "Warning" not in capsys.readouterr().err
