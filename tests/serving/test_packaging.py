"""Bentos: built once, smoke-tested, and able to stand alone."""

import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import httpx
import numpy as np
import polars as pl
import pytest
import yaml

from clickgate.errors import RefusedError
from clickgate.evaluation.verdict import Verdict
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import verdicts, versions
from clickgate.runtime.children import child, free_port
from clickgate.serving.bento import packaging, process, smoke
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.workspace import Workspace
from tests.serving import rig

pytestmark = pytest.mark.integration


def stored_models(workspace):
    """What BentoML itself lists in the workspace's model store."""
    command = [sys.executable, "-m", "bentoml", "models", "list", "--output", "json"]
    home = {"BENTOML_HOME": str(workspace.storage.state("bentoml"))}
    return [model["tag"] for model in json.loads(subprocess.check_output(command, env=os.environ | home))]


def test_a_bento_is_built_once_refers_to_a_stored_model_and_goes_with_its_version(make_plain, monkeypatch):
    plain = make_plain()
    workspace, first = plain.workspace, versions.get(plain.workspace.ledger, "v1")
    tag = packaging.build(workspace.storage, workspace.config, "v1")
    bento = packaging.folder(workspace.storage, tag)
    with monkeypatch.context() as patch:
        patch.setattr(packaging, "_run_builder", lambda *_: pytest.fail("it was built again"))
        assert packaging.build(workspace.storage, workspace.config, "v1") == tag
    (model,) = yaml.safe_load((bento / "bento.yaml").read_text())["models"]
    assert stored_models(workspace) == [model["tag"]]
    requirements = (bento / "env" / "python" / "requirements.txt").read_text()
    assert "feast" in requirements
    assert not any(tool in requirements for tool in ("torch", "airflow", "kfp", "expectations"))

    (copy,) = (workspace.storage.state("bentoml") / "models").rglob(MODEL_FILE)
    copy.write_bytes(b"cut short")
    assert packaging.build(workspace.storage, workspace.config, "v1") == tag
    assert copy.read_bytes() == versions.read_file(workspace.files, first, MODEL_FILE)

    with workspace.ledger.transaction() as connection:
        versions.mark_cleared(connection, first, workspace.now())
    packaging.build(workspace.storage, workspace.config, rig.add_version(workspace, plain.rows)[0])
    assert not bento.exists()
    assert [tag.partition("-")[0] for tag in stored_models(workspace)] == ["demo:v2"]


def test_a_version_is_refused_if_it_is_damaged_or_its_scores_are_not_the_gates(make_plain):
    plain = make_plain()
    workspace = plain.workspace
    with pytest.raises(RefusedError, match=r"0\.001 off the gate's scores"):
        smoke.build_and_try(
            workspace.storage, workspace.config, rig.add_version(workspace, plain.rows, probe_error=1e-3)[0]
        )
    workspace.files.write(f"{versions.get(workspace.ledger, 'v1').folder}/{MODEL_FILE}", b"cut short")
    with pytest.raises(RefusedError, match="v1 is damaged"):
        smoke.build_and_try(workspace.storage, workspace.config, "v1")


@pytest.fixture(scope="module")
def republished(make_workspace):
    """A champion with a position column, whose ads have all changed since its verdict."""
    workspace = make_workspace(
        "demo",
        columns={"position": "placement"},
        serving={"position": "placement-2", "store_timeout_ms": 60_000},
    )
    rig.with_features(workspace, rows=500)
    ads = rig.stored(workspace, partitions.side_table("ad"))
    changed = ads.with_columns(pl.col("advertiser").reverse(), _time=workspace.now() - timedelta(hours=1))
    partitions.append(workspace.storage, partitions.side_table("ad"), changed)
    return workspace


def test_the_smoke_test_passes_after_features_have_changed_and_logs_nothing(republished):
    assert smoke.build_and_try(republished.storage, republished.config, "v1").startswith("demo:v1-")
    assert partitions.stored(republished.ledger, partitions.PREDICTIONS) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "fault", "reason"),
    [
        ("feature_repo/store.py", "FeastStore.latest = None", "could not read the feature store"),
        (
            "feature_repo/store.py",
            "FeastStore.latest = lambda self, view, keys: [(0, *[None] * len(view.fields)) for _ in keys]",
            "off its scores on the features that training joins",
        ),
        ("serving/worker/server.py", "def start(): raise OSError('no room')", "cannot start: no room"),
    ],
    ids=["failing look-up", "empty look-up", "failing start"],
)
def test_a_broken_bento_is_refused_with_the_reason(republished, file, fault, reason):
    source = (
        packaging.folder(republished.storage, packaging.build(republished.storage, republished.config, "v1"))
        / "src"
        / "clickgate"
        / file
    )
    sound = source.read_text()
    source.write_text(f"{sound}\n{fault}\n")
    try:
        with pytest.raises(RefusedError, match=reason):
            smoke.build_and_try(republished.storage, republished.config, "v1")
    finally:
        source.write_text(sound)


def test_a_version_that_failed_the_gate_is_not_packaged(make_plain, cli):
    plain = make_plain()
    name, _ = rig.add_version(plain.workspace, plain.rows)
    verdicts.record(
        plain.workspace.storage, name, Verdict(outcome="fail", reason="", margin=0.001), "", plain.rows
    )
    assert cli("-C", plain.workspace.root, "package", name).exit_code == 3


def test_a_pinned_bento_scores_with_its_features_after_its_workspace_is_gone(make_workspace, cli, tmp_path):
    world = rig.with_features(make_workspace("demo", serving={"store_timeout_ms": 60_000}), rows=500)
    name, model = rig.add_version(world.workspace, world.rows, seed=2)
    latest = FeastStore(world.workspace.storage, world.workspace.config).join(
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
        started = process.RunningService(f"http://127.0.0.1:{port}", server)
        assert process.wait_until_ready(started)
        body = {"rows": rig.as_json(world.raw.drop("time"))}
        reply = httpx.post(f"{started.url}/predict", json=body, trust_env=False, timeout=60).json()
        body = {
            "rows": [{"ad_id": "ad-0", "time": (world.raw["time"].max() + timedelta(days=3)).isoformat()}]
        }
        assert httpx.post(f"{started.url}/predict", json=body, trust_env=False, timeout=60).json()["degraded"]
    assert (reply["version"], reply["degraded"]) == ("v2", False)
    np.testing.assert_allclose(reply["scores"], model.score(latest), atol=1e-6)
    (own,) = (tmp_path / "home" / "clickgate").glob("demo-v2-*")
    assert rig.stored(Workspace.open(own)).height == 501
