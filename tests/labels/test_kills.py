"""Killed at any moment and rerun, a join that labels and corrects ends where an undisturbed one does."""

import shutil
import signal

import pytest

from clickgate.ingestion import storing
from clickgate.labels import summary
from clickgate.workflows.ingesting import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingestion import disturbed
from tests.labels.world import assert_joined, hours, labels, saved, send, simulate, workspace_at
from tests.workspaces import parts_of


def every_moment(moments):
    return range(1, len(moments) + 1)


def around_the_commit(moments):
    """Before a new partition has its name, and twice inside the transaction that swaps old for new."""
    names = ("os.rename", "DELETE FROM partitions", "INSERT INTO partitions")
    return [moments.index(name) + 1 for name in names]


@pytest.mark.parametrize(
    "choose",
    [
        pytest.param(around_the_commit, marks=pytest.mark.integration),
        pytest.param(every_moment, marks=pytest.mark.slow),
    ],
)
def test_a_kill_loses_and_doubles_nothing(tmp_path, unchecked, choose):
    (impressions, clicks), before = simulate(hours=3), workspace_at(tmp_path / "before")
    for rows in (hours(impressions, 0, 2), clicks[10:]):
        send(before, rows)
    saved(before.root / "incoming", hours(impressions, 2, 3))
    saved(before.root / "incoming" / "clicks", clicks[:10])
    storing.ingest(before.storage, before.config, [])  # This leaves the join to the command.
    calm = shutil.copytree(before.root, tmp_path / "calm")
    assert disturbed.run(calm, [], "count") == 0
    assert summary.current(*parts_of(Workspace.open(calm))).corrected > 0
    sizes = len(labels(before)), len(labels(Workspace.open(calm)))
    for moment in choose(disturbed.moments(calm)):
        root = shutil.copytree(before.root, tmp_path / str(moment))
        assert disturbed.run(root, [], "kill", moment) == -signal.SIGKILL
        assert len(labels(Workspace.open(root))) in sizes  # all of the join, or none
        ingest(root)
        assert_joined(Workspace.open(root), impressions, clicks)
        shutil.rmtree(root)
