"""Upkeep on an object store, where files are listed, fetched and cached otherwise than on a disk."""

import shutil
from datetime import timedelta

import pytest

from clickgate.storage import partitions
from clickgate.workflows import batches, maintaining
from clickgate.workflows.upkeep import compaction, inventory
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, as_csv, deliver, impressions, new_workspace, stored


@pytest.mark.slow
def test_merging_removing_mending_and_reconciling_on_s3(tmp_path, bucket, cli, monkeypatch, without_checks):
    monkeypatch.setattr(compaction, "FILES_A_MERGE", 3)
    workspace = new_workspace(tmp_path, stores={"files": f"{bucket}/ads"}, clock="simulated")
    workspace.storage.set_clock(START)
    names = [deliver(workspace, as_csv(impressions(5, 5 * n)), f"{n}.csv").batches[0].id for n in range(3)]
    assert maintaining.clean(workspace).merged_partitions == 3
    batches.remove(workspace, names[1], reason="bots")
    workspace.storage.set_clock(START + timedelta(hours=1))
    before, planned = set(workspace.files.find("")), maintaining.clean(workspace, dry_run=True)
    assert maintaining.clean(workspace) == planned
    assert before - set(workspace.files.find("")) == {file.path for file in planned.deleted}
    assert len(planned.deleted) == 4

    rows = stored(workspace).rows()
    workspace.files.remove(partitions.last(workspace.ledger, partitions.LOG).file)
    shutil.rmtree(tmp_path / "state" / "ledger")
    assert "clickgate reconcile" in cli("-C", tmp_path, "clean").stderr
    assert maintaining.reconcile(tmp_path).problems == ()
    assert (stored(Workspace.open(tmp_path)).rows(), len(rows)) == (rows, 10)
    assert inventory.take(workspace).problems == []
