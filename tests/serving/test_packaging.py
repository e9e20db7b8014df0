"""Bentos: built once, smoke-tested, and able to stand alone."""

import json
import shutil
import sys

import httpx
import numpy as np
import pytest

from clickgate.errors import RefusedError
from clickgate.feature_repo.store import FeastStore
from clickgate.gate.verdict import Verdict
from clickgate.logs import partitions
from clickgate.registry import verdicts, versions
from clickgate.registry.manifest import MODEL_FILE
from clickgate.runtime.children import child, free_port
from clickgate.serving.bento import packaging, process, smoke
from clickgate.storage.workspace import Workspace
from tests.serving import rig

pytestmark = pytest.mark.integration


def test_a_bento_is_built_once_and_refused_if_its_scores_are_not_the_gates(make_plain, monkeypatch):
    plain = make_plain()
    workspace = plain.workspace
    name, _ = rig.add_version(workspace, plain.rows, probe_error=1e-3)
    tag = packaging.build(workspace, name)
    monkeypatch.setattr(packaging, "_bentoml_build", lambda *_: pytest.fail("it was built again"))
    assert packaging.build(workspace, name) == tag
    requirements = (packaging.folder(workspace, tag) / "env" / "python" / "requirements.txt").read_text()
    assert "feast" in requirements
    assert not any(tool in requirements for tool in ("torch", "airflow", "kfp", "expectations"))

    with pytest.raises(RefusedError, match=r"0\.001 off the gate's scores"):
        smoke.smoke_test(workspace, name, tag)
    assert partitions.stored(workspace, partitions.PREDICTIONS) == []


def test_a_bento_that_cannot_start_is_refused_with_the_reason_and_goes_with_its_version(make_plain):
    plain = make_plain()
    workspace, first = plain.workspace, versions.get(plain.workspace, "v1")
    tag = packaging.build(workspace, "v1")
    workspace.files.write(f"{first.folder}/{MODEL_FILE}", b"cut short")
    with pytest.raises(RefusedError, match="v1 is damaged"):
        smoke.smoke_test(workspace, "v1", tag)

    with workspace.ledger.transaction() as connection:
        versions.mark_cleared(connection, first, workspace.now())
    packaging.build(workspace, rig.add_version(workspace, plain.rows)[0])
    assert not packaging.folder(workspace, tag).exists()


def test_a_version_that_failed_the_gate_is_not_packaged(make_plain, cli):
    plain = make_plain()
    name, _ = rig.add_version(plain.workspace, plain.rows)
    verdicts.record(plain.workspace, name, Verdict(outcome="fail", reason="", margin=0.001), "", plain.rows)
    assert cli("-C", plain.workspace.root, "package", name).exit_code == 3


def test_a_pinned_bento_scores_with_its_features_after_its_workspace_is_gone(make_workspace, cli, tmp_path):
    world = rig.with_features(make_workspace("demo", serving={"store_timeout_ms": 60_000}), rows=500)
    name, model = rig.add_version(world.workspace, world.rows, seed=2)
    latest = FeastStore(world.workspace).join(
        world.rows.select(n for n, _ in world.schema.log_fields), world.schema
    )
    built = json.loads(cli("-C", world.workspace.root, "package", name, "--json").stdout)
    bento = shutil.move(built["folder"], tmp_path / "elsewhere")
    shutil.rmtree(world.workspace.root)

    # As in an install of the `serve` extra, the training tools cannot be imported.
    (tmp_path / "guard").mkdir()
    for tool in ("torch", "airflow", "kfp", "great_expectations", "evidently"):
        (tmp_path / "guard" / f"{tool}.py").write_text("raise ModuleNotFoundError(__name__, name=__name__)")
    variables = {"BENTOML_HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path / "guard")}
    port = free_port()
    command = [sys.executable, "-m", "bentoml", "serve", bento, "--host", "127.0.0.1", "--port", str(port)]
    with child(command, environment=variables, folder=tmp_path) as server:
        started = process.Started(f"http://127.0.0.1:{port}", server)
        assert process.wait_until_ready(started)
        body = {"rows": rig.as_json(world.raw.drop("time"))}
        reply = httpx.post(f"{started.url}/predict", json=body, trust_env=False, timeout=60).json()
    assert (reply["version"], reply["degraded"]) == ("v2", False)
    np.testing.assert_allclose(reply["scores"], model.score(latest), atol=1e-6)
    (own,) = (tmp_path / "home" / "clickgate").glob("demo-v2-*")
    assert rig.stored(Workspace.open(own)).height == 500
