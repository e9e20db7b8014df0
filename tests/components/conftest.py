"""One small workspace that has been through the main job, shared by the tests of what it leaves."""

import json
import shutil
from types import SimpleNamespace

import pytest

from clickgate.workflows.workspace import Workspace
from tests.components.small import QUICK


@pytest.fixture(scope="session")
def first_run(make_workspace, cli, tmp_path_factory):
    # kfp's local runner rewrites the word python3 in paths, and does not quote them.
    folder = tmp_path_factory.mktemp("runs") / "python3 and a space"
    shutil.move(make_workspace(**QUICK).root, folder)
    logs = json.loads(cli("simulate", folder / "logs", "--rows", 30_000, "--json").stdout)
    assert cli("-C", folder, "ingest", logs["ads"], "--entity", "ad").exit_code == 0
    done = cli("-C", folder, "run", logs["log"], "--json")
    assert done.exit_code == 0, done.stderr
    return SimpleNamespace(root=folder, log=logs["log"], result=json.loads(done.stdout))


@pytest.fixture
def workspace(first_run, tmp_path):
    """A copy that a test may change."""
    shutil.copytree(first_run.root, tmp_path / "copy")
    return Workspace.open(tmp_path / "copy")
