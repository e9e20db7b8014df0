"""Killed at any moment and rerun, a join that labels and corrects ends where an undisturbed one does."""

import shutil
import signal

import pytest

from clickgate.storage.workspace import Workspace
from tests.logs import disturbed
from tests.logs.streams.world import assert_joined, hours, saved, send, simulate, workspace_at

pytestmark = pytest.mark.slow


def test_a_kill_at_any_moment_loses_and_doubles_nothing(tmp_path):
    (impressions, clicks), before = simulate(hours=3), workspace_at(tmp_path / "before")
    for rows in (hours(impressions, 0, 2), clicks[20:]):
        send(before, rows)
    saved(before.root / "incoming", hours(impressions, 2, 3))
    saved(before.root / "incoming" / "clicks", clicks[:20])
    calm = shutil.copytree(before.root, tmp_path / "calm")
    assert disturbed.run(calm, [], "count") == 0
    for moment in range(1, len(disturbed.moments(calm)) + 1):
        root = shutil.copytree(before.root, tmp_path / str(moment))
        assert disturbed.run(root, [], "kill", moment) == -signal.SIGKILL
        assert disturbed.run(root, []) == 0
        assert_joined(Workspace.open(root), impressions, clicks)
        shutil.rmtree(root)
