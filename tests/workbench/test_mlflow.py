"""Tracking, against a real MLflow server on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
from mlflow import MlflowClient

import clickgate
from clickgate.runtime.children import child
from tests.serving.rig import eventually
from tests.workbench.conftest import SETTINGS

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
