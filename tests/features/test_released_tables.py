"""The features of a workspace that an earlier release wrote in another folder, and the `feast` command."""

import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickgate.feature_repo.access import open_store
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces
from clickgate.features.views import views
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

pytestmark = pytest.mark.integration


@pytest.fixture
def workspace(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/8b68a37/workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Workspace.open(tmp_path / "workspace")


def test_the_feast_command_works_after_an_ingest_of_nothing(workspace, cli):
    assert cli("-C", workspace.root, "ingest").exit_code == 0

    feast = [Path(sys.executable).with_name("feast"), "-c", workspace.storage.state("feast")]
    applied = subprocess.run([*feast, "apply"], capture_output=True, text=True)

    assert applied.returncode == 0, applied.stderr
    registered = open_store(workspace.storage, workspace.config).list_feature_views()
    assert {view.name for view in registered} == {view.name for view in views(workspace.config.log_schema)}
    assert all(view.batch_source.path.startswith(str(workspace.root)) for view in registered)
    span = ["2026-01-04T00:00:00", "2026-01-06T00:00:00"]
    materialised = subprocess.run([*feast, "materialize", *span], capture_output=True, text=True)
    assert materialised.returncode == 0, materialised.stderr


def test_the_single_files_of_a_release_are_cut_into_pieces_that_hold_the_same_rows(workspace, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 5_000)
    files, before = workspace.files, published(workspace.ledger).tables
    released = {name: pl.read_parquet(files.local(table.path)) for name, table in before.items()}

    after = FeastStore(workspace.storage, workspace.config).publish()

    for name, rows in released.items():
        found = pieces.scan(files, contents.load(files, after.tables[name]).rows).collect()
        assert_frame_equal(found, rows, check_row_order=False, check_exact=True)
        assert not files.exists(before[name].path)
    # Its step totals were made from the logs, so it goes on as a table that was computed afresh does.
    last = partitions.last(workspace.ledger, partitions.LOG)
    partitions.append(workspace.storage, partitions.LOG, partitions.scan(workspace.storage, last).collect())
    migrated = FeastStore(workspace.storage, workspace.config).publish().tables
    rows = {n: pieces.scan(files, contents.load(files, t).rows).collect() for n, t in migrated.items()}
    files.remove(contents.FOLDER)
    for name, table in FeastStore(workspace.storage, workspace.config).publish().tables.items():
        afresh = pieces.scan(files, contents.load(files, table).rows).collect()
        assert_frame_equal(rows[name], afresh, check_exact=True)
