"""A row under a stored id replaces the stored one, and the log is always that of the batches that remain."""

import random
from datetime import timedelta

import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces
from clickgate.features.views import views
from clickgate.ingestion.stored import corrections
from clickgate.ingestion.storing import replay
from clickgate.storage import partitions
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.upkeep import compaction, redefining
from clickgate.workflows.upkeep.cleaning import clean
from tests.ingestion.duplicates.exports import cells, held, log, send, take_out, with_edits, workspace_for
from tests.ingestion.files import START, stored
from tests.labels import world
from tests.workspaces import parts_of

pytestmark = pytest.mark.integration

ROWS = log(200, items=5, seconds=60).with_columns(key=pl.format("k{}", pl.int_range(200)))
FLIPPED = with_edits(ROWS, range(0, 200, 10), click=1 - pl.col("click"))


@pytest.mark.parametrize("time", ["time", None])
def test_a_corrected_row_replaces_the_stored_one_and_returns_although_its_file_is_gone(tmp_path, time):
    workspace = workspace_for(tmp_path, time, "key")
    send(workspace, ROWS[:150], "export.csv")
    learned, times = (
        [p.path for p in partitions.stored(workspace.ledger, "log")],
        stored(workspace)[["_id", "_time"]],
    )
    second = send(workspace, FLIPPED[100:], "export.csv")
    assert (second.rows, second.duplicates, second.replaced) == (50, 50, 5)
    assert held(workspace) == cells(ROWS[:100], FLIPPED[100:])
    assert set(times.rows()) < set(stored(workspace)[["_id", "_time"]].rows())
    assert corrections.any_outdated(workspace.ledger, learned)
    assert take_out(workspace, second) == []
    assert held(workspace) == cells(ROWS[:150])
    assert not partitions.stored(workspace.ledger, partitions.REPLACED)


def test_counts_follow_a_correction_and_its_removal(tmp_path):
    def counts(workspace):
        refresh_labels_and_features(workspace)
        (view,) = views(workspace.config.log_schema)
        table = contents.load(workspace.files, published(workspace.ledger).tables[view.name])
        return sorted(pieces.scan(workspace.files, table.rows).collect().rows())

    entities = {"item": {"key": "item", "counts": {}}}
    corrected, direct = (workspace_for(tmp_path / name, id="key", entities=entities) for name in "ab")
    send(corrected, ROWS, "first.csv")
    before = counts(corrected)
    second = send(corrected, FLIPPED, "second.csv")
    send(direct, FLIPPED, "only.csv")
    assert counts(corrected) == counts(direct) != before
    take_out(corrected, second)
    assert counts(corrected) == before


def test_ids_that_come_again_with_a_further_column_gain_it(tmp_path):
    workspace = workspace_for(tmp_path, id="key")
    send(workspace, ROWS, "first.csv")
    batch = send(workspace, ROWS.with_columns(device=pl.lit("phone")), "second.csv")
    assert (batch.replaced, batch.warnings) == (200, [])
    assert stored(workspace)["device"].to_list() == ["phone"] * 200


@pytest.mark.parametrize("time", ["time", None])
def test_ids_that_start_again_in_each_file_replace_nothing(tmp_path, time):
    workspace = workspace_for(tmp_path, time, "key")
    send(workspace, ROWS, "first.csv")
    others = log(200, seed=1).with_columns(ROWS["key"], time=pl.col("time") + timedelta(days=1))
    assert "If the ids start again in each file" in send(workspace, others, "second.csv").reason
    assert held(workspace) == cells(ROWS)


def test_ids_that_number_the_same_ads_each_day_replace_nothing(tmp_path):
    workspace = workspace_for(tmp_path, id="key")
    send(workspace, ROWS, "first.csv")
    next_day = ROWS.with_columns(log(200, seed=1)["click"], time=pl.col("time") + timedelta(days=1))
    assert "If the ids start again in each file" in send(workspace, next_day, "second.csv").reason


def test_a_corrected_impression_is_labelled_again_from_its_clicks(tmp_path):
    workspace, (impressions, clicks) = world.workspace_at(tmp_path), world.simulate(hours=3)
    for name, rows in (("impressions.csv", impressions), ("clicks.csv", clicks)):
        send(workspace, rows, name, clicks=rows is clicks)
    refresh_labels_and_features(workspace)
    correction = send(workspace, impressions[:50].with_columns(price=-1), "correction.csv")
    for corrected in (50, 0):
        refresh_labels_and_features(workspace)
        world.assert_joined(workspace, impressions, clicks)
        assert stored(workspace).filter(price=-1).height == corrected
        take_out(workspace, correction)


def test_an_older_file_that_is_replayed_does_not_undo_a_correction(tmp_path):
    workspace = workspace_for(tmp_path, id="key")
    first = send(
        workspace, with_edits(ROWS.cast({"click": str}), range(100), click=pl.lit("tap")), "first.csv"
    )
    send(workspace, FLIPPED, "second.csv")
    replay(
        *parts_of(workspace.with_config(override(workspace.config, {"source": {"labels": {"tap": 1}}}))),
        first.id,
    )
    assert held(workspace) == cells(FLIPPED)


def test_corrections_outlast_reading_the_files_again(tmp_path):
    workspace = workspace_for(tmp_path, id="key")
    send(workspace, ROWS, "first.csv")
    second = send(workspace, FLIPPED[:50], "second.csv")
    workspace = workspace.with_config(override(workspace.config, {"clicks": {"negative_rate": 0.5}}))
    redefining.for_stored_rows(workspace, [], None)
    assert held(workspace) == cells(FLIPPED[:50], ROWS[50:])
    take_out(workspace, second)
    assert held(workspace) == cells(ROWS)
    assert set(stored(workspace).filter(_label=0)["_weight"]) == {2}


def test_replaced_rows_leave_the_disk_with_their_batch_also_from_a_merged_file(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "FILES_A_MERGE", 2)
    workspace = workspace_for(tmp_path, id="key", clock="simulated")
    workspace.storage.set_clock(START + timedelta(days=1))
    first = send(workspace, ROWS[:100].with_columns(user=pl.lit("secret")), "first.csv")
    send(workspace, ROWS[100:], "other.csv")
    clean(workspace)
    send(workspace, ROWS[:3], "corrections.csv")
    take_out(workspace, first)
    workspace.storage.set_clock(START + timedelta(days=2))
    clean(workspace)
    files = [pl.read_parquet(workspace.files.read(path)) for path in workspace.files.find("partitions")]
    assert not any("secret" in rows["user"] for rows in files)


@pytest.mark.parametrize(
    ("time", "seed"),
    [
        ("time", 0),
        *(pytest.param(time, seed, marks=pytest.mark.slow) for time in ("time", None) for seed in (1, 2)),
    ],
)
def test_after_any_deliveries_and_removals_each_id_has_the_row_of_its_latest_batch(tmp_path, time, seed):
    chance, workspace, standing = (
        random.Random(seed),
        workspace_for(tmp_path, time, "key", clock="simulated"),
        {},
    )
    workspace.storage.set_clock(START + timedelta(days=1))
    for step in range(14):
        if len(standing) > 1 and chance.random() < 0.4:
            assert take_out(workspace, standing.pop(chance.choice(list(standing)))[0]) == []
        else:
            rows = ROWS[sorted(chance.sample(range(12), 6))]
            rows = rows.with_columns(price=pl.Series([float(chance.randrange(2)) for _ in range(6)]))
            standing[step] = send(workspace, rows, f"{step}.csv"), rows
        latest = pl.concat(rows for _, rows in standing.values()).unique("key", keep="last")
        assert held(workspace) == cells(latest)
