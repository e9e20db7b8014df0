"""The Compose file and the serving image."""

import json
import os
import shutil
import subprocess

import httpx
import numpy as np
import pytest

from clickgate.feature_repo.store import FeastStore
from clickgate.runtime.children import child, free_port
from clickgate.serving.bento import process
from tests.images import CHECKOUT, built, run
from tests.serving import rig

SECRETS = (
    "POSTGRES_PASSWORD",
    "REDIS_PASSWORD",
    "AIRFLOW_PASSWORD",
    "AIRFLOW_SIGNING_KEY",
    "CLICKGATE_TOKEN",
)
VARIABLES = dict.fromkeys(SECRETS, "chosen") | {"CLICKGATE_WORKSPACE": "/srv/w", "CLICKGATE_USER": "1:1"}


@pytest.fixture(scope="module")
def compose_config():
    """Compose's own check of the file, which needs no Docker engine."""
    for command in (["docker-compose"], ["docker", "compose"]):
        found = shutil.which(command[0]) and subprocess.run(
            [*command, "version", "--short"], capture_output=True
        )
        if found and found.returncode == 0 and not found.stdout.startswith(b"1."):
            arguments = [*command, "--env-file", os.devnull, "config", "--format", "json"]
            outer = {name: value for name, value in os.environ.items() if name not in VARIABLES}
            return lambda given: subprocess.run(
                arguments, cwd=CHECKOUT, env=outer | given, capture_output=True
            )
    pytest.skip("Docker Compose 2 is not installed")


def test_the_compose_file_is_valid_and_publishes_only_on_loopback(compose_config):
    checked = compose_config(VARIABLES)
    assert checked.returncode == 0, checked.stderr
    services = json.loads(checked.stdout)["services"]
    published = {name: [p["host_ip"] for p in s["ports"]] for name, s in services.items() if "ports" in s}
    assert published == {name: ["127.0.0.1"] for name in ("airflow", "service", "dashboards")}


@pytest.mark.parametrize("secret", SECRETS)
def test_the_compose_file_has_no_default_for_a_secret(compose_config, secret):
    checked = compose_config({name: value for name, value in VARIABLES.items() if name != secret})
    assert checked.returncode != 0
    assert secret.encode() in checked.stderr


@pytest.fixture
def buildah(tmp_path):
    with built("serving", tmp_path) as command:
        yield command


@pytest.mark.slow
def test_the_serving_image_builds_and_scores_as_non_root_without_torch(buildah, make_workspace, tmp_path):
    image = json.loads(run(*buildah, "inspect", "--type=image", "serving"))["Docker"]["config"]

    world = rig.with_features(make_workspace("demo", serving={"store_timeout_ms": 60_000}), rows=500)
    rows = world.rows.select(name for name, _ in world.schema.log_fields)
    expected = world.model.score(
        FeastStore(world.workspace.storage, world.workspace.config).join(rows, world.schema)
    )
    mounted = shutil.copytree(world.workspace.root, tmp_path / "workspace")
    run("chown", "-R", image["User"], mounted)
    container = run(*buildah, "from", "--pull-never", "serving")
    inside = [*buildah, "run", "--isolation=chroot", f"--volume={mounted}:/workspace", container, "--"]

    assert run(*inside, "id", "-u") == "10001"
    absent = "import importlib.util as u, sys; print(*map(u.find_spec, sys.argv[1:]))"
    assert (
        run(*inside, "python", "-c", absent, "torch", "airflow", "kfp", "great_expectations")
        == "None None None None"
    )
    # A chroot shares this machine's network, so the image's own `--host 0.0.0.0` is left out.
    port = free_port()
    with child([*inside, *image["Entrypoint"], "serve", "--port", str(port)]) as server:
        started = process.RunningService(f"http://127.0.0.1:{port}", server)
        assert process.wait_until_ready(started)
        reply = httpx.post(
            f"{started.url}/predict", json={"rows": rows.to_dicts()}, trust_env=False, timeout=60
        )
        _, *health_check = image["Healthcheck"]["Test"]
        run(*inside, *(word.replace("3000", str(port)) for word in health_check))
    assert not reply.json()["degraded"]
    np.testing.assert_allclose(reply.json()["scores"], expected, atol=1e-6)
