"""The log follows a Delta table through deletes, updates, compactions and restores."""

import json
import shutil
from urllib.parse import quote

import deltalake
import fsspec
import polars as pl
import pytest

from clickgate.ingestion.storing import ingest
from tests.ingestion.duplicates.exports import cells, held, log, workspace_for
from tests.ingestion.files import stored
from tests.stores.conftest import bucket  # noqa: F401

ROWS = log(600, items=2).with_columns(key=pl.format("k{}", pl.int_range(600)))


def rows_of(table):
    return pl.DataFrame(
        deltalake.QueryBuilder().register("log", table).execute("select * from log").read_all()
    )


def table_at(path, rows=ROWS):
    deltalake.write_deltalake(path, rows.to_arrow(), partition_by=["item"], mode="append")
    return deltalake.DeltaTable(path)


@pytest.mark.parametrize(
    ("time", "id_column"),
    [
        ("time", "key"),
        (None, None),
        pytest.param("time", None, marks=pytest.mark.slow),
        pytest.param(None, "key", marks=pytest.mark.slow),
    ],
)
@pytest.mark.integration
def test_the_log_holds_what_the_table_holds(tmp_path, time, id_column):
    workspace, path = workspace_for(tmp_path, time, id_column), tmp_path / "incoming" / "log"

    def follow():
        result = ingest(workspace.storage, workspace.config, [])
        assert held(workspace) == cells(rows_of(deltalake.DeltaTable(path)))
        return result

    def times():
        return set(stored(workspace).select("_id" if id_column else "key", "_time").rows())

    table_at(path, ROWS[:400])
    follow()
    table = table_at(path, ROWS[400:])
    follow()
    first_times = times()
    table.delete("price < 10")
    follow()
    table.update({"click": "1 - click"}, predicate="price > 95")
    follow()
    table.optimize.compact()
    follow()
    assert times() < first_times  # Rows that were written anew do not move to the end of the log.
    table.create_checkpoint()
    table.delete("item = 'i1'")  # This writes no file.
    assert len(follow().removed) == 1
    table.restore(1)
    follow()
    assert follow().batches == ()
    table.delete()
    follow()


def test_a_table_that_is_written_anew_with_the_same_rows_keeps_them(tmp_path):
    workspace, path = workspace_for(tmp_path / "w"), tmp_path / "log"
    for _ in range(2):
        deltalake.write_deltalake(path, ROWS.to_arrow(), mode="overwrite")
        ingest(workspace.storage, workspace.config, [str(path)])
        assert held(workspace) == cells(ROWS)


def test_partition_values_come_from_the_log_whatever_the_folders_are_called(tmp_path):
    rows = ROWS.with_columns(item=pl.Series(["tv/box = 1%20", None, "radio"] * 200))
    table_at(path := tmp_path / "log", rows)
    commit = path / "_delta_log" / f"{0:020}.json"
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    files = sorted(path.glob("item=*/*.parquet"), key=lambda file: file.name)
    added = sorted((one["add"] for one in actions if "add" in one), key=lambda add: add["path"].split("/")[1])
    for number, (file, add) in enumerate(zip(files, added, strict=True)):
        name = f"{['x7', 'item=wrong', 'a b'][number]}/{file.name}"
        (path / name).parent.mkdir()
        shutil.move(file, path / name)
        add["path"] = quote(name)
    commit.write_text("\n".join(map(json.dumps, actions)))
    workspace = workspace_for(tmp_path / "w", id="key")
    ingest(workspace.storage, workspace.config, [str(path)])
    assert set(stored(workspace).select("_id", "item").rows()) == set(rows.select("key", "item").rows())


@pytest.mark.integration
def test_a_table_behind_an_http_endpoint_is_followed(tmp_path, bucket):  # noqa: F811
    workspace, table = workspace_for(tmp_path / "w"), table_at(tmp_path / "log")
    system, _ = fsspec.url_to_fs(bucket)
    for condition, left in (("price < 0", ROWS), ("price < 10", ROWS.filter(pl.col("price") >= 10))):
        table.delete(condition)
        system.put(f"{tmp_path}/log/", f"{bucket}/log/", recursive=True)
        assert not ingest(workspace.storage, workspace.config, [f"{bucket}/log"]).refused
        assert held(workspace) == cells(left)
