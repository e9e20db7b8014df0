"""Feast's own command line, on a workspace that an earlier release wrote in another folder."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from clickgate.feature_repo.access import open_store
from clickgate.features.views import views
from clickgate.storage.workspace import Workspace

pytestmark = pytest.mark.integration


def test_the_feast_command_works_after_an_ingest_of_nothing(tmp_path, cli):
    with tarfile.open(Path(__file__).parents[1] / "release/8b68a37/workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace = Workspace.open(tmp_path / "workspace")
    assert cli("-C", workspace.root, "ingest").exit_code == 0

    feast = [Path(sys.executable).with_name("feast"), "-c", workspace.state("feast")]
    applied = subprocess.run([*feast, "apply"], capture_output=True, text=True)

    assert applied.returncode == 0, applied.stderr
    registered = open_store(workspace).list_feature_views()
    assert {view.name for view in registered} == {view.name for view in views(workspace.config.log_schema)}
    assert all(view.batch_source.path.startswith(str(workspace.root)) for view in registered)
