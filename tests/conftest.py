"""Fixtures that every area shares."""

import itertools
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from clickgate.config.loading import override, parse_config, preset_text
from clickgate.runtime.progress import show_progress
from clickgate.workflows.workspace import Workspace

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def progress_on_standard_error():
    show_progress()


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real logs are not beside the checkout, in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def make_workspace(tmp_path_factory):
    """`make_workspace("demo", gate={"margin": 0.002})`: a new workspace from a preset and changes to it."""
    numbers = itertools.count()

    def make(preset="demo", **changes):
        config = override(parse_config(preset_text(preset)), changes)
        text = yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True), sort_keys=False)
        return Workspace.create(tmp_path_factory.mktemp(f"workspace{next(numbers)}"), text)

    return make


@pytest.fixture(scope="session")
def native_library(tmp_path_factory):
    """The native library's object file. All workers share one, which takes a minute to compile."""
    from clickgate.scoring.library import cpus, linking

    return linking.object_file(cpus.named("x86-64-v3"), tmp_path_factory.getbasetemp().parent / "native")


@pytest.fixture(scope="session")
def cli():
    """`cli("-C", root, "status")` runs a command in this process and returns Typer's result."""
    from clickgate.cli.app import app

    return lambda *arguments: CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


@pytest.fixture
def without_checks(monkeypatch):
    """Every delivery passes Great Expectations, which is most of a small one's cost. For tests of storage."""
    monkeypatch.setattr("clickgate.ingestion.checks.suite.run", lambda *_: ())


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=False).returncode:
        pytest.skip("this user may not mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
