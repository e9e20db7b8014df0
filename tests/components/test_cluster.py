"""Submission, with the real kfp client against a stand-in for the Kubeflow Pipelines API on loopback."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from clickgate.components import cluster, kubeflow_api
from clickgate.components.pipeline import compile_pipeline
from clickgate.config.operations import Kubeflow
from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.registry import versions
from clickgate.storage import partitions
from clickgate.training import checkpoint_copies
from clickgate.training.job import FinishedStep, Job
from clickgate.workflows import maintaining, training
from clickgate.workflows.workspace import Workspace
from tests import images
from tests.components.small import QUICK, reconfigured
from tests.serving.rig import eventually
from tests.simulated import stored_rows
from tests.stores.servers import self_signed

pytestmark = pytest.mark.integration


class StandIn(BaseHTTPRequestHandler):
    """A run is RUNNING until it is asked about; then `server.finish(run)` decides its end."""

    def do_GET(self):
        address, runs = urlsplit(self.path), self.server.runs
        if address.path.endswith("/runs"):
            (wanted,) = json.loads(parse_qs(address.query)["filter"][0])["predicates"]
            self.reply({"runs": [run for run in runs if wanted["stringValue"] in run["display_name"]]})
        elif "/runs/" in address.path:
            run = runs[int(address.path.rpartition("/")[2])]
            self.server.authorization = self.headers["Authorization"]
            ending = self.server.finish(run)
            run.update(ending or {})
            self.reply(*((run,) if ending else ({"message": "the database is away"}, 503)))
        else:
            self.reply({})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if self.path.endswith(":terminate"):
            self.server.runs[int(self.path.removesuffix(":terminate").rpartition("/")[2])]["state"] = (
                "CANCELING"
            )
        elif self.path.endswith("/runs"):
            now = datetime.now(UTC).isoformat()
            body |= {"run_id": str(len(self.server.runs)), "state": "RUNNING", "created_at": now}
            self.server.runs.append(body)
            self.server.authorization = self.headers["Authorization"]
        self.reply({"experiment_id": "experiment"} | body)

    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def running(handler=StandIn, certificate_and_key=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.runs = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def api():
    with running() as server:
        yield server


@pytest.fixture
def remote(make_workspace, api, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_TOKEN", "a-secret")
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(kubeflow_api, "RETRY_SECONDS", 0.01)
    workspace = make_workspace(
        **QUICK,
        entities={},
        stores={"files": str(tmp_path / "files"), "ledger": f"sqlite:///{tmp_path / 'ledger.db'}"},
        kubeflow={"host": f"http://127.0.0.1:{api.server_port}", "token": "${KUBEFLOW_TOKEN}"},
    )
    partitions.append(workspace.storage, partitions.LOG, stored_rows(workspace.config.log_schema, 8_000))
    return workspace


def execute(run, folder, inside=()):
    """Do a cluster's part: each submitted container in dependency order, in an empty folder of its own."""
    spec, produced = run["pipeline_spec"], {}
    waiting = dict(spec["root"]["dag"]["tasks"])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    while waiting:
        name = next(
            n for n, task in waiting.items() if not set(task.get("dependentTasks", ())) & set(waiting)
        )
        task = waiting.pop(name)
        component = spec["components"][task["componentRef"]["name"]]
        produced[name] = {
            key: {
                "artifacts": [
                    {"name": key, "type": kind["artifactType"], "uri": str(folder / "bucket" / name / key)}
                ]
            }
            for key, kind in component["outputDefinitions"].get("artifacts", {}).items()
        }
        sources = {key: v["taskOutputArtifact"] for key, v in task["inputs"].get("artifacts", {}).items()}
        request = {
            "inputs": {
                "parameterValues": run["runtime_config"]["parameters"],
                "artifacts": {
                    k: produced[s["producerTask"]][s["outputArtifactKey"]] for k, s in sources.items()
                },
            },
            "outputs": {"artifacts": produced[name], "outputFile": str(folder / "bucket" / f"{name}.json")},
        }
        container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        command = [
            json.dumps(request) if part == "{{$}}" else part
            for part in container["command"] + container["args"]
        ]
        (folder / name).mkdir()
        if subprocess.run([*inside, *command], cwd=folder / name, env=environment).returncode:
            return {"state": "FAILED"}
        assert not list((folder / name).iterdir())
    return {"state": "SUCCEEDED"}


def test_the_submitted_pipeline_runs_from_artifacts_and_stores_alone(remote, api, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeflow_api, "REQUEST_SECONDS", 900)  # the stand-in works while it is asked
    api.finish = lambda run: execute(run, tmp_path)

    judged = training.train(remote)

    assert judged.version == "v1"
    assert judged.measures["challenger"].auc > 0.6
    (run,) = api.runs
    assert api.authorization == "Bearer a-secret"
    assert "a-secret" not in json.dumps(run)
    assert str(remote.root) not in json.dumps(run)


@pytest.mark.slow
def test_the_pipeline_image_runs_every_component(remote, api, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(kubeflow_api, "REQUEST_SECONDS", 1_800)
    wheels = os.environ.get("PIP_FIND_LINKS", "")
    torch = [f"--volume={wheels}:/wheels:ro", "--build-arg=TORCH_WHEELS=/wheels"] * wheels.startswith("/")
    with images.built("pipeline", tmp_path_factory.mktemp("image"), *torch) as buildah:
        container = images.run(*buildah, "from", "--pull-never", "pipeline")
        inside = [*buildah, "run", "--isolation=chroot", f"--volume={tmp_path}:{tmp_path}", container, "--"]

        def finish(run):
            images.run("chown", "-R", "10001", tmp_path)
            return execute(run, tmp_path, inside)

        api.finish = finish
        assert training.train(remote).measures["challenger"].auc > 0.6
    assert {path.stat().st_uid for path in (tmp_path / "files").glob("versions/**/model.*")} == {10001}


def test_a_step_returns_once_the_cluster_has_finished_it_while_the_run_goes_on(remote, api):
    planned = training.plan(remote)

    def finish(run):
        job = Job.model_validate_json(run["runtime_config"]["parameters"]["job"])
        for step in ("build_dataset", "train"):
            job.report_finished(remote.files, step, FinishedStep(address="s3://bucket/x", metrics={step: 1}))
        return {"state": "RUNNING"}

    api.finish = finish
    assert training.advance(remote, planned, "build_dataset") == {"build_dataset": 1}
    assert training.advance(remote, planned, "train") == {"train": 1}
    assert [run["state"] for run in api.runs] == ["RUNNING"]


def test_an_image_with_other_code_than_the_client_refuses_to_train(remote, api, tmp_path, monkeypatch):
    monkeypatch.setattr("clickgate.training.job.code_version", lambda: "0.1.0+newer")
    api.finish = lambda run: execute(run, tmp_path)
    with pytest.raises(InputError, match=r"planned by clickgate 0\.1\.0\+newer.*kubeflow\.image"):
        training.train(remote)


def test_a_retry_follows_the_run_under_way_and_shows_its_failure(remote, api, monkeypatch):
    monkeypatch.setattr(cluster, "FOLLOW_PATIENCE", 0.1)
    api.finish = lambda run: None
    with pytest.raises(ClickgateError, match=r"503.*the database is away"):
        training.train(remote)

    def killed(run):
        """The real server gives a failed run's state, and no cause."""
        Job.model_validate_json(run["runtime_config"]["parameters"]["job"]).report_started(
            remote.files, "prune"
        )
        return {"state": "FAILED"}

    api.finish = killed
    with pytest.raises(ClickgateError, match=r"run 0 ended as FAILED. Its prune step .*kubeflow\.memory"):
        training.train(remote)
    assert (len(api.runs), versions.every(remote.ledger)) == (1, [])

    with pytest.raises(ClickgateError, match="run 1 ended"):
        training.train(remote)


def test_a_cluster_needs_stores_that_it_can_reach(remote, api):
    embedded = reconfigured(remote, stores={"files": None, "ledger": None})
    partitions.append(embedded.storage, partitions.LOG, stored_rows(embedded.config.log_schema, 100))
    with pytest.raises(InputError, match=r"set stores\.files and stores\.ledger"):
        training.train(embedded)
    assert api.runs == []


def test_following_outlasts_an_outage_and_a_hung_request_and_takes_a_replaced_token(
    remote, api, tmp_path, monkeypatch
):
    monkeypatch.setattr(kubeflow_api, "REQUEST_SECONDS", 3)
    (token := tmp_path / "token").write_text("first\n")
    turns = iter([lambda: None, lambda: time.sleep(4), lambda: token.write_text("second") and None])
    api.finish = lambda run: next(turns, lambda: {"state": "FAILED"})()
    with pytest.raises(ClickgateError, match="run 0 ended as FAILED"):
        training.train(reconfigured(remote, kubeflow={"token_file": str(token)}))
    assert api.authorization == "Bearer second"


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("start_timeout", "pod of build_dataset did not start.*can pull clickgate-pipeline"),
        ("deadline", "still at"),
    ],
)
def test_a_run_that_gets_nowhere_is_ended_and_says_what_it_waited_for(remote, api, limit, words):
    api.finish = lambda run: {"state": "RUNNING"}
    with pytest.raises(RefusedError, match=words):
        training.train(reconfigured(remote, kubeflow={limit: "1s"}))
    assert [run["state"] for run in api.runs] == ["CANCELING"]


def test_a_corrected_image_starts_a_new_run_and_cancelling_ends_it(remote, api, monkeypatch):
    monkeypatch.setattr(cluster, "FOLLOW_PATIENCE", 0)
    api.finish = lambda run: None
    with pytest.raises(ClickgateError, match="503"):
        training.train(remote)
    placed = {"pull_secrets": ["pull"], "node_selector": {"pool": "ml"}, "tolerations": [{"key": "spot"}]}
    corrected = reconfigured(
        remote, kubeflow={"image": "ours:2", "cpu": "2500m", "service_account": "ctr", **placed}
    )
    signals = iter([signal.SIGTERM])
    api.finish = lambda run: {"description": str([os.kill(os.getpid(), number) for number in signals])}
    with pytest.raises(KeyboardInterrupt):
        training.train(corrected)

    assert [run["state"] for run in api.runs] == ["CANCELING", "CANCELING"]
    run, spec = api.runs[1], api.runs[1]["pipeline_spec"]
    pod = spec["platform_spec"]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train"]
    assert (run["service_account"], pod["nodeSelector"]["labels"]) == ("ctr", {"pool": "ml"})
    assert (pod["imagePullSecret"][0]["secretName"], pod["tolerations"]) == ("pull", [{"key": "spot"}])
    container = spec["pipeline_spec"]["deploymentSpec"]["executors"]["exec-train"]["container"]
    assert {"name": "OMP_NUM_THREADS", "value": "2"} in container["env"]


def test_a_checkpoint_reaches_the_next_pod_and_goes_with_the_version(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_copies, "COPY_SECONDS", 0.01)
    first, second = (Workspace.of(tmp_path / name, remote.config) for name in ("first", "second"))
    with checkpoint_copies.mirrored(first.storage, "abc"):
        (first.storage.state("checkpoints/abc/dense") / "fit.safetensors").write_bytes(b"step 40")
        eventually(lambda: remote.files.sizes("checkpoints") == {"checkpoints/abc/dense/fit.safetensors": 7})
    with checkpoint_copies.mirrored(second.storage, "abc"):
        assert (second.storage.state("checkpoints/abc/dense") / "fit.safetensors").read_bytes() == b"step 40"
    checkpoint_copies.forget(remote.storage)
    assert remote.files.find("checkpoints") == []


def diagnosed(workspace):
    (found,) = (f for f in maintaining.doctor(workspace.root).findings if f.subject == "kubeflow.host")
    return f"{found.status}: {found.detail}"


def test_an_api_behind_a_private_ca_is_reached_once_that_ca_is_trusted_and_doctor_agrees(
    remote, tmp_path, monkeypatch
):
    certificate, key = self_signed(tmp_path)
    with running(certificate_and_key=(certificate, key)) as api:
        api.finish = lambda run: {"state": "FAILED"}
        distrusting = reconfigured(remote, kubeflow={"host": f"https://127.0.0.1:{api.server_port}"})
        assert re.match(r"failed: .*not trusted.*kubeflow\.ca_file", diagnosed(distrusting))
        with pytest.raises(InputError, match=r"kubeflow\.ca_file"):
            training.train(distrusting)
        with monkeypatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", str(certificate))
            assert diagnosed(distrusting).startswith("ok")
        assert "cannot be read" in diagnosed(reconfigured(distrusting, kubeflow={"ca_file": str(key)}))

        trusting = reconfigured(distrusting, kubeflow={"ca_file": str(certificate)})
        assert diagnosed(trusting).startswith("ok")
        with pytest.raises(ClickgateError, match="run 0 ended as FAILED"):
            training.train(trusting)


@pytest.mark.parametrize(("status", "words"), [(401, "401 Unauthorized"), (200, "a page to sign in")])
def test_doctor_fails_a_host_that_does_not_let_the_client_in(make_workspace, status, words):
    class SignInFirst(StandIn):
        def reply(self, *_):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>Sign in</html>")

    with running(SignInFirst) as api:
        found = diagnosed(make_workspace(kubeflow={"host": f"http://127.0.0.1:{api.server_port}"}))
    assert found.startswith("failed") and words in found


def test_pods_are_described_only_by_fields_that_backend_2_3_knows(tmp_path):
    placed = {"node_selector": {"pool": "ml"}, "tolerations": [{"key": "spot"}]}
    settings = Kubeflow(secrets={"stores": ["PASSWORD"]}, pull_secrets=["pull"], **placed)
    compile_pipeline(settings, tmp_path / "pipeline.yaml")
    _, platform = yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text())
    assert platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train"] == {
        "secretAsEnv": [
            {"secretName": "stores", "keyToEnv": [{"secretKey": "PASSWORD", "envVar": "PASSWORD"}]}
        ],
        "imagePullSecret": [{"secretName": "pull"}],
        "nodeSelector": {"labels": {"pool": "ml"}},
        "tolerations": [{"key": "spot"}],
    }


def test_the_pipeline_image_installs_every_extra():
    checkout = Path(__file__).parents[2]
    extras = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    _, installed = re.findall(r"\.whl\)\[(.*)\]", (checkout / "Dockerfile").read_text())
    assert {"serve", *installed.split(",")} == set(extras)  # `all` holds `serve`
