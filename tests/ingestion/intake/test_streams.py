"""Repeated, overlapping, growing and late deliveries; clocks; side tables; clicks."""

import gzip
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickgate.ingestion.intake import writer
from clickgate.ingestion.storing import ingest, store_rows
from clickgate.storage import partitions
from tests.ingestion.files import START, as_csv, counts, deliver, impressions, new_workspace, stored

pytestmark = pytest.mark.integration

CLOCK_START = datetime(2000, 1, 1, tzinfo=UTC)
USERS = {"user": {"key": "user_id", "categorical": ["plan"]}}


def test_repeated_and_overlapping_files_count_once_where_the_log_has_an_id(tmp_path):
    workspace = new_workspace(tmp_path)
    assert counts(deliver(workspace, as_csv(impressions(40) + impressions(5)))) == (40, 5, 0)
    assert counts(deliver(workspace, as_csv(impressions(40) + impressions(5)), "again.csv")) == (0, 45, 0)
    assert counts(deliver(workspace, as_csv(impressions(40, first=30)), "overlap.csv")) == (30, 10, 0)
    assert stored(workspace)["_id"].to_list() == [row["impression_id"] for row in impressions(70)]


def test_an_id_delivered_again_with_a_slightly_later_time_is_a_duplicate(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(1)))
    again = [row | {"time": row["time"] + timedelta(days=6)} for row in impressions(1)]
    assert counts(deliver(workspace, as_csv(again), "again.csv")) == (0, 1, 0)


def test_without_an_id_equal_rows_are_kept_and_an_equal_file_is_not(tmp_path):
    workspace = new_workspace(tmp_path, {"id": None})
    content = as_csv(impressions(10) * 2)
    assert counts(deliver(workspace, content)) == (20, 0, 0)
    assert counts(deliver(workspace, gzip.compress(content.encode()), "packed.gz")) == (0, 20, 0)


@pytest.mark.parametrize("time", ["time", None])
def test_a_file_that_has_grown_adds_only_its_new_lines(tmp_path, time):
    workspace = new_workspace(tmp_path, {"id": None, "time": time})
    found = [counts(deliver(workspace, as_csv(impressions(size)))) for size in (20, 50, 60)]
    assert found == [(20, 0, 0), (30, 20, 0), (10, 50, 0)]
    # Another day's file under the same name is no continuation.
    assert counts(deliver(workspace, as_csv(impressions(70, first=60)))) == (70, 0, 0)
    assert stored(workspace)["impression_id"].to_list() == [row["impression_id"] for row in impressions(130)]


def test_a_log_without_times_gets_one_row_a_second_across_files(tmp_path):
    workspace = new_workspace(tmp_path, {"time": None})
    deliver(workspace, as_csv(impressions(10)))
    deliver(workspace, as_csv(impressions(10, first=5)), "2.csv")
    assert stored(workspace)["_time"].to_list() == [CLOCK_START + timedelta(seconds=n) for n in range(15)]


def test_partitions_are_bounded_and_sorted(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PARTITION_ROWS", 25)
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(60)[::-1]))
    found = partitions.stored(workspace.ledger, partitions.LOG)
    assert [partition.rows for partition in found] == [25, 25, 10]
    assert all(
        partitions.scan(workspace.storage, partition).collect()["_time"].is_sorted() for partition in found
    )


def test_down_sampled_non_clicks_are_weighted_once(tmp_path):
    workspace = new_workspace(tmp_path, {"weight": "w"}, clicks={"negative_rate": 0.25})
    deliver(workspace, as_csv([row | {"w": 2} for row in impressions(6)]))
    assert set(stored(workspace).select("_label", "_weight").rows()) == {(1, 2), (0, 8)}


def test_a_pull_takes_each_file_once_and_knows_side_tables_and_clicks_by_folder(tmp_path):
    workspace = new_workspace(tmp_path, entities=USERS)
    files = {
        "2026/03/log.csv": as_csv(impressions(30)),
        "broken.csv": "a,b\n1,2\n",
        "user/users.csv": "user_id,plan\n001,free\n",
        "clicks/clicks.csv": "impression_id\nx\ny\n",
    }
    for name, content in files.items():
        (tmp_path / "incoming" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "incoming" / name).write_text(content)
    found = {
        (batch.kind, batch.status, batch.rows)
        for batch in ingest(workspace.storage, workspace.config, []).batches
    }
    assert found == {
        ("log", "stored", 30),
        ("log", "quarantined", 0),
        ("entity-user", "stored", 1),
        ("feedback", "stored", 2),
    }
    assert ingest(workspace.storage, workspace.config, []).batches == ()
    (tmp_path / "incoming" / "broken.csv").write_text(as_csv(impressions(5, first=30)))
    assert counts(ingest(workspace.storage, workspace.config, [])) == (5, 0, 0)


def test_an_undated_side_table_holds_from_the_beginning_and_its_change_from_its_delivery(tmp_path):
    workspace = new_workspace(tmp_path, entities=USERS, clock="simulated")
    workspace.storage.set_clock(START)
    deliver(workspace, "user_id,plan\n001,free\n", entity="user")
    deliver(workspace, "user_id,plan\n001,paid\n", entity="user")
    rows = stored(workspace, "entity-user").select("_time", "user_id", "plan").rows()
    assert rows == [(datetime(1970, 1, 1, tzinfo=UTC), "001", "free"), (START, "001", "paid")]


def test_on_a_synthetic_clock_a_side_tables_change_holds_for_later_rows_only(tmp_path):
    workspace = new_workspace(tmp_path, {"time": None}, entities=USERS)
    deliver(workspace, "user_id,plan\n001,free\n", entity="user")
    deliver(workspace, as_csv(impressions(10)))
    deliver(workspace, "user_id,plan\n001,paid\n", entity="user")
    assert stored(workspace, "entity-user")["_time"][-1] == CLOCK_START + timedelta(seconds=10)


def test_a_dated_side_table_keeps_its_own_times_and_needs_keys(tmp_path):
    entities = {"user": USERS["user"] | {"time": "since"}}
    workspace = new_workspace(tmp_path, entities=entities, source={"max_bad_share": 0.5})
    table = "user_id,plan,since\n1,paid,2026-03-02\n1,free,2026-03-01\n,free,2026-03-01\n"
    assert counts(deliver(workspace, table, entity="user")) == (2, 0, 1)
    rows = stored(workspace, "entity-user").select("_time", "plan").rows()
    assert rows == [(START, "free"), (START + timedelta(days=1), "paid")]


def test_clicks_are_stored_as_feedback_once_each(tmp_path):
    workspace = new_workspace(tmp_path, clock="simulated")
    workspace.storage.set_clock(START)
    assert counts(deliver(workspace, "Impression ID\n007\n007\n8\n", clicks=True)) == (2, 1, 0)
    later = '{"id": "007", "clicked": true, "time": "2026-03-01T00:05:00Z"}\n'
    shown = '{"id": 8, "clicked": false, "time": "2026-03-01T00:06:00Z"}\n'
    assert counts(deliver(workspace, later + shown, "more.jsonl", clicks=True)) == (2, 0, 0)
    assert counts(deliver(workspace, shown, "again.jsonl", clicks=True)) == (0, 1, 0)
    assert counts(deliver(workspace, "id\n8\n", "again.csv", clicks=True)) == (0, 1, 0)
    assert stored(workspace, partitions.FEEDBACK)["_id", "_time", "clicked", "untimed"].rows() == [
        ("007", START, True, True),
        ("8", START, True, True),
        ("007", START + timedelta(minutes=5), True, None),
        ("8", START + timedelta(minutes=6), False, None),
    ]
    assert "lacks impression_id" in deliver(workspace, "who\nme\n", clicks=True).batches[0].reason


def test_typed_rows_are_de_duplicated(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(10)))
    rows = stored(workspace).with_columns(pl.col("_id").str.replace("0$", "x"))
    assert [store_rows(workspace.storage, workspace.config, rows, "served") for _ in range(2)] == [1, 0]
    assert stored(workspace).height == 11
