"""Without an id, rows that repeat another file's count once, and rows that repeat by nature all count."""

import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.ingestion.intake import writer
from clickgate.ingestion.storing import ingest, replay
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.ingestion.duplicates.exports import (
    cells,
    held,
    log,
    send,
    shuffled,
    take_out,
    with_edits,
    workspace_for,
)
from tests.ingestion.files import stored

pytestmark = pytest.mark.integration

with_and_without_times = pytest.mark.parametrize("time", ["time", None])
FEW_VALUES = {"users": 6, "items": 3, "prices": 2}
ROWS = log(1_000)
EDITED = with_edits(
    with_edits(ROWS, range(5, 900, 50), click=1 - pl.col("click")), [7, 8], item=pl.lit("new")
)


@with_and_without_times
def test_a_file_that_is_sorted_cut_or_saved_again_adds_nothing(tmp_path, time):
    workspace = workspace_for(tmp_path, time)
    send(workspace, ROWS, "first.csv")
    before = partitions.stored(workspace.ledger, partitions.LOG)
    copies = {
        "sorted.csv": ROWS.sort("user"),
        "saved.parquet": ROWS.cast({"price": pl.Float32}).select(reversed(ROWS.columns)),
        "with an index.csv": shuffled(ROWS).with_row_index(""),
        "extract.csv": ROWS[400:420],
        "clicks only.csv": shuffled(ROWS).filter(click=1),
    }
    for name, rows in copies.items():
        batch = send(workspace, rows, name)
        assert (name, batch.rows, batch.duplicates, batch.replaced) == (name, 0, rows.height, 0)
    assert partitions.stored(workspace.ledger, partitions.LOG) == before


@with_and_without_times
@pytest.mark.parametrize("values", [{}, FEW_VALUES | {"seconds": 0.002}])
def test_overlapping_exports_give_each_row_once(tmp_path, monkeypatch, time, values):
    monkeypatch.setattr(writer, "PARTITION_ROWS", 700)
    workspace, rows = workspace_for(tmp_path, time), log(3_000, **values)
    for first, last in ((0, 1_000), (500, 1_500), (1_450, 2_200), (2_200, 2_600), (0, 3_000)):
        send(workspace, rows[first:last], f"{first}-{last}.csv")
        assert held(workspace) == cells(rows[:last])


def test_a_small_file_without_times_is_known_in_another_order(tmp_path):
    workspace = workspace_for(tmp_path, None)
    send(workspace, ROWS[:8], "1.csv")
    assert send(workspace, ROWS[:8].reverse(), "2.csv").duplicates == 8


def test_a_single_row_at_the_border_of_two_exports_counts_once(tmp_path):
    workspace = workspace_for(tmp_path)
    send(workspace, ROWS[:501], "1.csv")
    assert send(workspace, ROWS[500:], "2.csv").duplicates == 1


@with_and_without_times
def test_an_edited_copy_corrects_its_rows_where_they_lie(tmp_path, time):
    workspace = workspace_for(tmp_path, time)
    send(workspace, ROWS, "first.csv")
    times = stored(workspace)["_time"].sort()
    batch = send(workspace, shuffled(EDITED), "edited.csv")
    assert (batch.rows, batch.duplicates, batch.replaced) == (0, 1_000, 20)
    assert held(workspace) == cells(EDITED)
    assert stored(workspace)["_time"].sort().equals(times)


@with_and_without_times
@pytest.mark.parametrize("removed", [0, 1])
def test_removing_either_file_leaves_the_rows_of_the_other(tmp_path, time, removed):
    workspace, files = workspace_for(tmp_path, time), [ROWS[:800], EDITED[100:]]
    sent = [send(workspace, rows, f"{number}.csv") for number, rows in enumerate(files)]
    assert held(workspace) == cells(ROWS[:100], EDITED[100:])
    assert take_out(workspace, sent[removed]) == []
    assert held(workspace) == cells(files[1 - removed])


@with_and_without_times
def test_a_lost_file_of_either_batch_is_mended(tmp_path, time):
    workspace, files = workspace_for(tmp_path, time), [ROWS[:800], EDITED[100:]]
    sent = [send(workspace, rows, f"{number}.csv") for number, rows in enumerate(files)]
    for number, batch in enumerate(sent):
        own = partitions.of_batch(workspace.ledger, batch.id)
        workspace.files.remove(next(p.path for p in own if p.kind == partitions.LOG))
        send(workspace, files[number], f"{number}.csv")
        assert held(workspace) == cells(ROWS[:100], EDITED[100:])


@with_and_without_times
@pytest.mark.parametrize(
    "values",
    [
        FEW_VALUES,
        {"users": 200, "items": 20, "prices": 1},
        pytest.param({"prices": 1}, marks=pytest.mark.slow),
    ],
)
def test_rows_that_repeat_by_nature_all_count_and_a_copy_of_them_does_not(tmp_path, time, values):
    workspace, rows = workspace_for(tmp_path, time), shuffled(log(6_000, seconds=0.001, **values))
    for first, last in ((0, 3_000), (3_000, 5_000), (5_000, 5_900), (5_900, 5_995), (5_995, 6_000)):
        assert send(workspace, rows[first:last], f"{first}.csv").rows == last - first
    for number, copy in enumerate((rows[3_000:5_000], rows)):
        assert send(workspace, shuffled(copy), f"copy {number}.csv").rows == 0


def test_frappes_files_load_whole_and_a_copy_adds_nothing(tmp_path, shared_data):
    folder = shared_data / "frappe"
    valid = pl.read_csv(folder / "valid.csv.gz")
    workspace = Workspace.create(tmp_path, f"columns: {{label: label, categorical: {valid.columns[1:]}}}")
    assert (
        ingest(
            workspace.storage,
            workspace.config,
            [str(folder / f"{name}.csv.gz") for name in ("train", "valid")],
        ).rows
        == 259_749
    )
    assert send(workspace, shuffled(valid), "copy.csv").duplicates == valid.height


@with_and_without_times
@pytest.mark.parametrize(
    "change", [{"item": "x" + pl.col("item")}, {"price": pl.col("price").round() + 0.001}]
)
def test_a_copy_with_a_whole_column_changed_is_refused_until_the_original_is_removed(tmp_path, time, change):
    workspace, altered = workspace_for(tmp_path, time), ROWS.with_columns(**change)
    first, second = send(workspace, ROWS, "first.csv"), send(workspace, shuffled(altered), "second.csv")
    assert (
        f"other values of {next(iter(change))}. If it corrects that file, run `clickgate remove {first.id}`"
        in second.reason
    )
    take_out(workspace, first)
    replay(workspace.storage, workspace.config, second.id)
    assert held(workspace) == cells(altered)


def test_a_few_scattered_rows_without_times_are_left_to_the_user(tmp_path):
    workspace = workspace_for(tmp_path, None)
    send(workspace, ROWS, "first.csv")
    second = send(workspace, shuffled(pl.concat([ROWS[:100], log(900, seed=1)])), "second.csv")
    assert second.reason.startswith("100 of its rows equal rows of batch")
    keeping = workspace.with_config(override(workspace.config, {"source": {"keep_copies": True}}))
    assert replay(keeping.storage, keeping.config, second.id).rows == 1_000


@with_and_without_times
def test_a_copy_with_a_further_column_brings_it_to_the_stored_rows(tmp_path, time):
    workspace = workspace_for(tmp_path, time)
    send(workspace, ROWS, "first.csv")
    send(workspace, ROWS.with_columns(device=pl.lit("phone")), "second.csv")
    assert stored(workspace)["device"].to_list() == ["phone"] * 1_000


def test_lists_vectors_and_sparse_cells_are_compared(tmp_path):
    columns = "{label: click, multi: [tags], vectors: [vector], sparse: [pairs]}"
    workspace = Workspace.create(tmp_path, f"model: fm-ftrl\ncolumns: {columns}")
    rows = ROWS.select(
        "click", tags="a," + pl.col("user"), vector=pl.format("1,{}", "price"), pairs=pl.col("item") + ":2"
    )
    send(workspace, rows[:600], "first.csv")
    assert send(workspace, shuffled(rows), "second.csv").rows == 400
