"""Killed at any moment and rerun, a join that labels and corrects ends where an undisturbed one does."""

import shutil
import signal

import pytest

from clickgate.ingest import storing as logs
from clickgate.labels import summary
from clickgate.workflows.ingesting import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingest import disturbed
from tests.labels.world import assert_joined, hours, labels, saved, send, simulate, workspace_at
from tests.workspaces import parts_of

pytestmark = pytest.mark.slow


def test_a_kill_at_any_moment_loses_and_doubles_nothing(tmp_path, unchecked):
    (impressions, clicks), before = simulate(hours=3), workspace_at(tmp_path / "before")
    for rows in (hours(impressions, 0, 2), clicks[10:]):
        send(before, rows)
    saved(before.root / "incoming", hours(impressions, 2, 3))
    saved(before.root / "incoming" / "clicks", clicks[:10])
    logs.ingest(
        before.storage, before.config, []
    )  # This stores the files, and leaves the join to the command.
    calm = shutil.copytree(before.root, tmp_path / "calm")
    assert disturbed.run(calm, [], "count") == 0
    assert summary.current(*parts_of(Workspace.open(calm))).corrected > 0
    sizes = len(labels(before)), len(labels(Workspace.open(calm)))
    for moment in range(1, len(disturbed.moments(calm)) + 1):
        root = shutil.copytree(before.root, tmp_path / str(moment))
        assert disturbed.run(root, [], "kill", moment) == -signal.SIGKILL
        assert len(labels(Workspace.open(root))) in sizes  # all of the join, or none
        ingest(root)
        assert_joined(Workspace.open(root), impressions, clicks)
        shutil.rmtree(root)
