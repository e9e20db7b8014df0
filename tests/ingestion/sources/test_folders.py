"""Folders: Hive partitions, part files, Delta tables, markers, and the same log from every writer."""

import sys

import deltalake
import duckdb
import fsspec
import polars as pl
import pyarrow.csv
import pyarrow.parquet
import pytest

from clickgate.ingestion import formats
from clickgate.ingestion.checks import profiles
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.storing import ingest, replay
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import counts, new_workspace, stored
from tests.ingestion.samples import CLICKS, LISTS, LOG, SIZE, drawn, ingested, log_with, saved, warnings_of
from tests.workspaces import parts_of

pytestmark = pytest.mark.integration

FULL = log_with(
    impression_id=[f"i{number:03}" for number in range(SIZE)],
    device=["phone", "tv/box = 1"] * (SIZE // 2),
    price=drawn(lambda chance: chance.choice([None, 1e-7, 2.5, 1234.75])),
    campaign=drawn(lambda chance: chance.choice([None, 7, 12]), seed=2),
    title=drawn(lambda chance: chance.choice([None, "Köln", 'a "b", c', "two\nlines"]), seed=3),
    tags=LISTS,
)
COLUMNS = {"numeric": ["price"], "categorical": ["site", "device", "campaign", "title"]}
EXPECTED = FULL.select(
    pl.col("time").dt.replace_time_zone("UTC").alias("_time"),
    pl.col("click").alias("_label"),
    pl.col("impression_id").alias("_id"),
    *("site", "device", "price", pl.col("campaign").cast(str), "title", "tags"),
)
JOINED = FULL.with_columns(pl.col("tags").list.join(","))


def duckdb_copy(options):
    def write(path):
        with duckdb.connect() as database:
            database.register("log", FULL.to_arrow())
            database.execute(f"copy log to '{path}' ({options})")

    return write


WRITERS = {
    "pandas csv": lambda path: FULL.to_pandas().to_csv(path),
    "pandas jsonl": lambda path: FULL.to_pandas().to_json(path, orient="records", lines=True),
    "pandas parquet": lambda path: FULL.to_pandas().to_parquet(path, partition_cols=["device"]),
    "polars csv": JOINED.write_csv,
    "polars jsonl": FULL.write_ndjson,
    "polars parquet": lambda path: FULL.write_parquet(path, partition_by="device"),
    "duckdb csv": duckdb_copy("format csv"),
    "duckdb jsonl": duckdb_copy("format json"),
    "duckdb parquet": duckdb_copy("format parquet, partition_by (device)"),
    "pyarrow csv": lambda path: pyarrow.csv.write_csv(JOINED.to_arrow(), path),
    "pyarrow parquet": lambda path: pyarrow.parquet.write_to_dataset(FULL.to_arrow(), path, ["click"]),
}


def rows_of(workspace):
    return stored(workspace).select(EXPECTED.columns).sort("_id").rows()


@pytest.mark.parametrize("writer", WRITERS)
def test_stored_rows_equal_the_source_whoever_wrote_it(tmp_path, writer):
    WRITERS[writer](tmp_path / "log")
    workspace = new_workspace(tmp_path / "w", COLUMNS)
    assert counts(ingest(workspace.storage, workspace.config, [str(tmp_path / "log")])) == (SIZE, 0, 0)
    assert rows_of(workspace) == EXPECTED.rows()


def delta_table(path):
    deltalake.write_deltalake(path, FULL.to_arrow(), partition_by=["device"])
    return deltalake.DeltaTable(path)


def test_a_delta_table_gives_its_live_rows_after_a_delete(tmp_path):
    workspace = new_workspace(tmp_path, COLUMNS)
    delta_table(tmp_path / "incoming" / "log").delete("site = 's1'")
    ingest(workspace.storage, workspace.config, [])
    assert rows_of(workspace) == EXPECTED.filter(pl.col("site") != "s1").rows()
    assert len(deliveries.find([f"{tmp_path}/incoming/log/*/*.parquet"])) == 2


@pytest.mark.parametrize("cause", ["log is damaged", r"clickgate[delta]"])
def test_a_delta_table_that_cannot_be_read_is_refused_and_stops_no_other_file(tmp_path, monkeypatch, cause):
    workspace = new_workspace(tmp_path, COLUMNS)
    saved(tmp_path, FULL, "incoming/a/part-0.parquet")
    saved(tmp_path, '{"add": {"path": "part-0.parquet"}}', f"incoming/a/_delta_log/{0:020}.json")
    saved(tmp_path, FULL[:50], "incoming/b.parquet")
    if "[delta]" in cause:
        monkeypatch.setitem(sys.modules, "deltalake", None)
    table, other = ingest(workspace.storage, workspace.config, []).batches
    assert (cause in table.reason, other.rows) == (True, 50)


def test_hives_folders_are_columns_and_equal_files_in_two_of_them_are_different_rows(tmp_path):
    for folder in ("day=2026-03-01/device=desk", "day=2026-03-01/device=__HIVE_DEFAULT_PARTITION__"):
        saved(tmp_path, LOG, f"log/{folder}/part-0.parquet")
    workspace, result = ingested(tmp_path / "log")
    assert counts(result) == (2 * SIZE, 0, 0)
    assert set(stored(workspace).select("day", "device").rows()) == {
        ("2026-03-01", "desk"),
        ("2026-03-01", None),
    }
    assert counts(ingest(workspace.storage, workspace.config, [str(tmp_path / "log")])) == (0, 2 * SIZE, 0)


def test_a_replay_knows_the_folders_that_its_file_came_from(tmp_path):
    workspace = new_workspace(tmp_path / "w", COLUMNS, source={"max_bad_share": 0})
    path = saved(tmp_path, JOINED.drop("device").write_csv() + "short\n", "device=desk/log.csv")
    (batch,) = ingest(workspace.storage, workspace.config, [str(path)]).batches
    settings = workspace.root / "clickgate.yaml"
    settings.write_text(settings.read_text().replace("max_bad_share: 0", "max_bad_share: 0.1"))
    replay(*parts_of(Workspace.open(workspace.root)), batch.id)
    assert stored(workspace)["device"].to_list() == ["desk"] * SIZE


def test_parts_without_a_click_without_rows_or_with_a_bad_one_are_judged_with_the_others(tmp_path):
    clicked, others = LOG.filter(click=1), LOG.filter(click=0)
    parts = [
        clicked.write_csv(),
        others[2:].write_csv(),
        others[:2].write_csv() + "short\n",
        LOG[:0].write_csv(),
    ]
    for number, part in enumerate(parts):
        saved(tmp_path, part, f"log/part-{number:05}.csv")
    workspace, result = ingested(tmp_path / "log")
    assert (result.refused, counts(result)) == (False, (SIZE, 0, 1))
    assert stored(workspace)["_label"].sum() == sum(CLICKS)


def test_parts_that_together_should_have_a_click_are_refused(tmp_path):
    workspace, _ = ingested(saved(tmp_path, LOG))
    for number, part in enumerate(LOG.with_columns(click=0).iter_slices(80)):
        saved(tmp_path, part, f"later/part-{number}.csv")
    assert profiles.current(workspace.ledger, "log").chance_of_no_click(80) > 1e-6
    reasons = [
        batch.reason
        for batch in ingest(workspace.storage, workspace.config, [str(tmp_path / "later")]).batches
    ]
    assert ["of 3 parts together, it has 0 in 240 rows" in reason for reason in reasons] == [True] * 3


def test_files_come_in_the_order_of_their_numbers_and_markers_are_no_files(tmp_path, monkeypatch):
    names = [f"day_{day}.csv" for day in range(1, 13)]
    for name in (*names, "old_$folder$", "result.csv.metadata"):
        saved(tmp_path, "", name)
    for source in (tmp_path, tmp_path / "*"):
        assert [file.path.rpartition("/")[2] for file in deliveries.find([str(source)])] == names
    listing = {"logs/": {}, "logs/a/": {}, "logs/a/1.csv": {}}  # As S3's console leaves them.
    monkeypatch.setattr(
        type(fsspec.filesystem("memory")), "find", lambda *_, **__: {f"/{k}": v for k, v in listing.items()}
    )
    assert [inside for inside, *_ in deliveries.in_folder("memory://logs")] == ["a/1.csv"]


def test_one_files_equal_ids_with_other_contents_are_warned_of_and_true_duplicates_are_not(tmp_path):
    day = log_with(id=range(SIZE))
    workspace, _ = ingested(saved(tmp_path, day))
    again = ingest(workspace.storage, workspace.config, [str(saved(tmp_path, day.reverse(), "again"))])
    slates = day.with_columns(pl.col("time").dt.offset_by("2d"), id=SIZE + pl.col("id") // 2)
    other = ingest(workspace.storage, workspace.config, [str(saved(tmp_path, slates, "next"))])
    assert (again.duplicates, warnings_of(again)) == (SIZE, "")
    assert "equal ids, such as '240', have other contents" in warnings_of(other)


def test_no_one_file_stops_the_files_after_it(tmp_path, monkeypatch):
    workspace, read_file = new_workspace(tmp_path, COLUMNS), formats.read
    for number, name in enumerate("abc"):
        saved(tmp_path, FULL[50 * number :][:50], f"incoming/{name}.parquet")

    def read_or_trip(delivery, request):
        if delivery.path.endswith("a.parquet"):
            (tmp_path / "incoming" / "b.parquet").unlink()
            raise pl.exceptions.PanicException("an unknown type")
        return read_file(delivery, request)

    monkeypatch.setattr(formats, "read", read_or_trip)
    result = ingest(workspace.storage, workspace.config, [])
    assert "an unknown type" in result.batches[0].reason
    assert ("b.parquet cannot be opened" in result.unfinished[0], result.rows) == (True, 50)
