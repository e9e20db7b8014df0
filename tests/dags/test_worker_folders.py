"""Where a task may use the stores inside its workspace's folder."""

import shutil

import pytest

from clickgate.errors import InputError
from clickgate.workflows.worker_folders import mark, require_stores_that_tasks_share
from clickgate.workflows.workspace import Workspace


def test_only_the_very_folder_that_was_marked_may_hold_stores(make_workspace, tmp_path):
    def is_refused(workspace):
        with pytest.raises(InputError, match=r"Set stores\.ledger"):
            require_stores_that_tasks_share(workspace.root)

    is_refused(workspace := make_workspace())
    mark(workspace.root, tasks_run_here=True)
    require_stores_that_tasks_share(workspace.root)
    is_refused(Workspace.open(shutil.copytree(workspace.root, tmp_path / "image")))
    mark(workspace.root, tasks_run_here=False)
    is_refused(workspace)
