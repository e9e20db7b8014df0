"""Merging small files changes no row, whenever it is stopped, and costs nothing once it is done."""

import itertools
import shutil
import signal
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.storing import ingest
from clickgate.storage import batches, partitions
from clickgate.workflows.batches import remove
from clickgate.workflows.upkeep import compaction, inventory
from clickgate.workflows.upkeep.cleaning import clean
from clickgate.workflows.workspace import Workspace
from tests.ingestion import disturbed
from tests.ingestion.files import START, as_csv, counts, deliver, impressions, new_workspace, stored
from tests.workflows.upkeep.interruptions import interrupted

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
DELIVERIES = compaction.FILES_A_MERGE


@pytest.fixture(scope="module")
def delivered(tmp_path_factory):
    """Small files, of which the last two have a column more."""
    workspace = new_workspace(tmp_path_factory.mktemp("delivered"), clock="simulated")
    workspace.storage.set_clock(START + timedelta(days=30))
    for number in range(DELIVERIES):
        extra = {"note": "new"} if number >= DELIVERIES - 2 else {}
        text = as_csv([row | extra for row in impressions(3, 3 * number)])
        (workspace.root / "incoming" / f"{number}.csv").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clickgate.ingestion.checks.suite.run", lambda *_: ())
        ingest(workspace.storage, workspace.config, [])
    return workspace


@pytest.fixture
def workspace(delivered, tmp_path):
    return Workspace.open(shutil.copytree(delivered.root, tmp_path / "workspace"))


def rows(workspace):
    schema, found = workspace.config.log_schema, partitions.stored(workspace.ledger, partitions.LOG)
    together = scan_as(workspace.storage, workspace.config, found, schema, schema.log_fields).collect()
    return [(p.path, p.number, p.batch) for p in found], stored(workspace).rows(), together.rows()


def finish(workspace):
    clean(workspace)
    workspace.storage.set_clock(workspace.now() + timedelta(hours=1))
    return clean(workspace)


def test_small_files_are_merged_and_then_deleted_as_the_dry_run_says(workspace):
    before, listed = rows(workspace), partitions.stored(workspace.ledger, partitions.LOG)
    for merged in (DELIVERIES, 0):
        files, planned = set(workspace.files.find("")), clean(workspace, dry_run=True)
        assert set(workspace.files.find("")) == files
        assert clean(workspace) == planned
        assert planned.merged_partitions == merged
        assert files - set(workspace.files.find("")) == {file.path for file in planned.deleted} != set()
        workspace.storage.set_clock(workspace.now() + timedelta(hours=1))
    assert len(workspace.files.find("partitions")) == 2
    assert rows(workspace) == before
    assert partitions.scan(workspace.storage, listed[5]).collect().rows() == [
        row[:-1] for row in before[1][15:18]
    ]
    assert counts(deliver(workspace, as_csv(impressions(10, 3 * DELIVERIES - 7)))) == (3, 7, 0)


def test_a_removed_batch_leaves_its_merged_file(workspace):
    finish(workspace)
    batch = partitions.stored(workspace.ledger, partitions.LOG)[4].batch
    remove(workspace, batch, reason="bots")
    finish(workspace)
    ids = [row["impression_id"] for row in impressions(12) + impressions(3 * DELIVERIES - 15, 15)]
    assert stored(workspace)["_id"].to_list() == ids
    on_disk = (pl.read_parquet(workspace.files.local(f)) for f in workspace.files.find("partitions"))
    assert sum(frame.height for frame in on_disk) == len(ids)


def test_a_lost_merged_file_and_a_lost_ledger_are_both_made_again(workspace, cli):
    finish(workspace)
    before, recorded = rows(workspace), batches.recent(workspace.ledger)
    workspace.files.remove(partitions.last(workspace.ledger, partitions.LOG).file)
    shutil.rmtree(workspace.root / "state" / "ledger")
    assert cli("-C", workspace.root, "reconcile").exit_code == 0
    assert (rows(workspace), batches.recent(workspace.ledger)) == (before, recorded)


def require_whole_now_and_after_a_rerun(workspace, before):
    assert rows(workspace) == before
    finish(workspace)
    assert rows(workspace) == before
    found = inventory.take(workspace)
    assert found.problems == []
    assert len(workspace.files.find("partitions")) == found.files <= 3


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_compaction_stopped_at_any_moment_loses_and_doubles_nothing(delivered, tmp_path, stride):
    before = rows(delivered)
    for moment in itertools.count(0, stride):
        workspace = Workspace.open(shutil.copytree(delivered.root, tmp_path / str(moment)))
        small = compaction.due(workspace)
        if not interrupted(lambda w=workspace, s=small: compaction.compact(w, s), moment):
            break
        require_whole_now_and_after_a_rerun(Workspace.open(workspace.root), before)
    assert moment > 10


@pytest.mark.slow
def test_clean_killed_at_any_moment_loses_and_doubles_nothing(delivered, tmp_path):
    before, calm = rows(delivered), shutil.copytree(delivered.root, tmp_path / "calm")
    assert disturbed.run(calm, [], "count", command="clean") == 0
    for moment in range(1, len(disturbed.moments(calm)) + 1, 3):
        root = shutil.copytree(delivered.root, tmp_path / str(moment))
        assert disturbed.run(root, [], "kill", moment, command="clean") == -signal.SIGKILL
        require_whole_now_and_after_a_rerun(Workspace.open(root), before)


def test_a_pull_and_a_clean_ask_the_ledger_no_more_when_it_holds_many_old_files(workspace, tmp_path):
    def statements(workspace):
        finish(workspace)
        ingest(workspace.storage, workspace.config, [])
        asked = []

        def note(_connection, _cursor, statement, *_):
            asked.append(statement)

        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        try:
            assert (ingest(workspace.storage, workspace.config, []).batches, clean(workspace).deleted) == (
                (),
                (),
            )
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", note)
        return len(asked)

    young = new_workspace(tmp_path / "young", clock="simulated")
    deliver(young, as_csv(impressions(3)), "incoming/0.csv")
    assert statements(workspace) <= statements(young)
