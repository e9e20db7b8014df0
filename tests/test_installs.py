"""Real installs, each in a new environment and used from an empty folder outside the checkout."""

import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from clickgate.runtime.children import free_port
from clickgate.workflows.workspace import Workspace
from tests.components.small import QUICK, reconfigured
from tests.programs import scores_beside_own_packages
from tests.serving.rig import eventually

CHECKOUT = Path(__file__).resolve().parents[1]
UV = str(Path(sys.executable).with_name("uv"))
AWAY = {
    name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
}


def call(*command, folder=None):
    done = subprocess.run(command, cwd=folder, env=AWAY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, requirement, python):
    call(UV, "venv", "--python", python, folder)
    pip = [
        UV,
        "pip",
        "install",
        "--python",
        folder / "bin" / "python",
        "--constraint",
        CHECKOUT / "constraints.txt",
    ]
    if "[all]" in requirement:
        links = os.environ.get("PIP_FIND_LINKS")
        cpu_build = ["--find-links", links] if links else ["--torch-backend", "cpu"]
        subprocess.run([*pip, *cpu_build, "torch"], env=AWAY)  # without one, the next line brings PyPI's
    call(*pip, requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_one_top_level_name_and_every_file_of_the_five_folders(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"clickgate"}
    for folder in ("clickgate", "components", "dags", "feature_repo", "monitoring", "serving"):
        files = [
            path
            for path in (CHECKOUT / folder).rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        ]
        inside = "" if folder == "clickgate" else "clickgate/"
        assert {f"{inside}{path.relative_to(CHECKOUT)}" for path in files} <= names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "python"), [("wheel", "python3.13"), ("git", sys.executable)], ids=["wheel", "git"]
)
def test_an_install_runs_the_main_job_and_up_and_a_serving_install_scores(wheel, tmp_path, source, python):
    # Unlike `which`, this passes over a version manager's shim for a version that is not switched on.
    found = subprocess.run([UV, "python", "find", "--no-project", python], capture_output=True, text=True)
    if not (python := found.stdout.strip()):
        pytest.skip("python3.13 is not on PATH")
    address = wheel.as_uri() if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    clickgate, folder = (
        install(tmp_path / "all", f"clickgate[all] @ {address}", python) / "clickgate",
        tmp_path / "ads",
    )
    folder.mkdir()
    call(clickgate, "init", ".", "--preset", "demo", folder=folder)
    ports = {section: {"port": free_port()} for section in ("airflow", "serving", "monitoring")}
    reconfigured(Workspace.open(folder), **QUICK, **ports)
    call(clickgate, "simulate", "logs", "--rows", "30000", folder=folder)
    assert (
        json.loads(call(clickgate, "run", "logs/impressions.csv", "--json", folder=folder))["champion"]
        == "v1"
    )

    service = f"http://127.0.0.1:{ports['serving']['port']}"
    with subprocess.Popen([clickgate, "up"], cwd=folder, env=AWAY, stdout=subprocess.PIPE, text=True) as up:
        try:
            login = next(line for line in up.stdout if line.startswith("Airflow"))
            url, password = re.search(r"(http\S+) .* password (\w+)", login).groups()
            token = httpx.post(
                f"{url}/auth/token", json={"username": "admin", "password": password}, timeout=60
            )
            signed = {"Authorization": f"Bearer {token.json()['access_token']}"}
            assert httpx.get(f"{url}/api/v2/dags", headers=signed, timeout=60).json()["total_entries"] == 9
            assert "v1" in httpx.get(f"{url}/clickgate/demo/versions", headers=signed, timeout=60).text
            eventually(lambda: httpx.post(f"{service}/predict", json={"rows": [{}]}, timeout=60).is_success)
        finally:
            up.send_signal(signal.SIGINT)
            up.communicate(timeout=180)

    slim = install(tmp_path / "serve", f"clickgate[serve] @ {address}", python)
    listed = {
        package["name"]
        for package in json.loads(call(UV, "pip", "list", "--python", slim / "python", "--format", "json"))
    }
    assert "bentoml" in listed
    assert not listed & {"torch", "apache-airflow", "kfp", "great-expectations"}
    scores = [
        call(command, "predict", "logs/impressions.csv", folder=folder)
        for command in (slim / "clickgate", clickgate)
    ]
    assert scores[0] == scores[1]
    assert len(scores[0].split()) == 30_000
    assert (
        len(scores_beside_own_packages(slim / "python", folder, folder / "logs/impressions.csv", AWAY))
        == 30_000
    )
