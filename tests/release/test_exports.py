"""Copies and corrections are found among the rows that a release stored."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingestion.duplicates.exports import send, shuffled, take_out, with_edits
from tests.ingestion.files import stored

pytestmark = pytest.mark.usefixtures("without_checks")


def unpacked(folder, name):
    with tarfile.open(Path(__file__).parent / "e266d6c" / "exports.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Workspace.open(folder / name)


def totals(workspace):
    return stored(workspace).select(pl.sum("_weight"), (pl.col("_label") * pl.col("_weight")).sum()).row(0)


@pytest.mark.parametrize("name", ["timed", "untimed", "with_ids", "report"])
def test_an_edited_copy_corrects_the_stored_rows_until_it_is_removed(tmp_path, name):
    workspace = unpacked(tmp_path, name)
    (shown, clicks), rows = totals(workspace), pl.read_csv(workspace.root / "log.csv")
    batch = send(workspace, shuffled(with_edits(rows, [1, 2], clicks=1)), "edited.csv")
    assert (batch.rows, batch.duplicates, batch.replaced) == (0, 200, 2)
    assert totals(workspace) == (shown, clicks + 2)
    take_out(workspace, batch)
    assert totals(workspace) == (shown, clicks)


def test_a_side_table_changes_back(tmp_path):
    workspace = unpacked(tmp_path, "timed")
    assert [
        ingest(workspace.storage, workspace.config, [str(workspace.root / f"{name}.csv")], entity="ad").rows
        for name in "BA"
    ] == [
        0,
        1,
    ]
    assert stored(workspace, "entity-ad").sort("_time")["brand"].to_list() == ["A", "B", "A"]
