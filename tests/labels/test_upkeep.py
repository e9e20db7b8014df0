"""Two streams in a workspace that is cleaned, restored, and has batches taken out."""

import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.labels import summary
from clickgate.storage import partitions
from clickgate.workflows import batches, maintaining
from clickgate.workflows.ingesting import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, stored
from tests.labels.world import assert_joined, hours, labels, reference, send, simulate, workspace_at

pytestmark = pytest.mark.integration

IMPRESSIONS, CLICKS = simulate()


def test_clean_clears_both_streams_with_their_rows_but_nothing_that_waiting_rows_need(tmp_path, unchecked):
    retention = {"logs": "5d", "predictions": "1d"}
    workspace = workspace_at(
        tmp_path, retention=retention, source={"duplicate_window": "1d"}, clock="simulated"
    )
    workspace.storage.set_clock(START + timedelta(days=30))
    done, unfinished, new = (simulate(first_hour=24 * day) for day in (0, 5, 20))
    for rows in (*done, unfinished[0], hours(unfinished[1], 120, 122), *new):
        send(workspace, rows)
    workspace.storage.set_clock(START + timedelta(days=60))
    waiting = summary.current(workspace.storage, workspace.config).waiting

    assert maintaining.clean(workspace).log_rows == done[0].height
    for kind in (partitions.LOG, partitions.IMPRESSIONS, partitions.FEEDBACK):
        assert min(p.first_time for p in partitions.stored(workspace.ledger, kind)).day == START.day + 5
    assert summary.current(workspace.storage, workspace.config).waiting == waiting > 1_000
    send(workspace, unfinished[1])
    expected = reference(*(pl.concat(pair) for pair in zip(unfinished, new, strict=True)))[0]
    assert labels(workspace) == expected


def test_a_lost_ledger_is_made_again_with_the_same_labels_and_counts(workspace):
    for rows in (IMPRESSIONS, CLICKS[5:], CLICKS[:5]):
        send(workspace, rows)
    paths = [partition.path for partition in partitions.stored(workspace.ledger, partitions.LOG)]
    shutil.rmtree(workspace.root / "state" / "ledger")
    maintaining.reconcile(workspace.root)
    restored = Workspace.open(workspace.root)
    assert_joined(restored, IMPRESSIONS, CLICKS)
    assert [partition.path for partition in partitions.stored(restored.ledger, partitions.LOG)] == paths


def test_removing_clicks_makes_their_rows_wait_again_until_they_come_back(workspace):
    send(workspace, IMPRESSIONS)
    early, _ = (send(workspace, hours(CLICKS, *span)).batches[0] for span in ((0, 3), (3, 9)))
    ingest(workspace, clicks_complete=True)
    batches.remove(workspace, early.id, reason="a test")
    assert labels(workspace).items() < reference(IMPRESSIONS, CLICKS)[0].items()
    listed = {batch.kind: batch for batch in batches.batches(workspace)}
    assert listed["impressions"].waiting == IMPRESSIONS.height - len(labels(workspace)) > 900
    ingest(workspace, early.source, clicks=True)
    assert_joined(workspace, IMPRESSIONS, CLICKS)


def test_removing_impressions_takes_their_rows_out_but_not_those_that_another_file_repeats(workspace):
    first, second = (send(workspace, hours(IMPRESSIONS, *span)).batches[0] for span in ((0, 4), (3, 6)))
    send(workspace, CLICKS)
    batches.remove(workspace, first.id, reason="a test")
    assert_joined(workspace, hours(IMPRESSIONS, 3, 6), CLICKS)
    batches.remove(workspace, second.id, reason="a test")
    assert (labels(workspace), summary.current(workspace.storage, workspace.config).orphaned_clicks) == (
        {},
        CLICKS.height,
    )


def test_impressions_that_were_called_complete_stay_so_when_a_row_is_taken_out_of_them(workspace):
    for rows in (hours(IMPRESSIONS, 0, 2), hours(CLICKS, 0, 2)):
        send(workspace, rows)
    ingest(workspace, clicks_complete=True)
    before, batch = labels(workspace), partitions.last(workspace.ledger, partitions.IMPRESSIONS).batch
    old = partitions.of_batch(workspace.ledger, batch)
    kept = [partitions.scan(workspace.storage, p).filter(pl.col("_id") != "i7").collect() for p in old]
    new = [
        partitions.write(workspace.storage, p.kind, rows, batch=batch)
        for p, rows in zip(old, kept, strict=True)
    ]
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, old)
        partitions.commit(connection, new)
    assert ingest(workspace).streams.waiting == 0
    assert labels(workspace) == {name: label for name, label in before.items() if name != "i7"}


def test_redefining_the_zone_and_the_negative_rate_reads_both_streams_again(workspace):
    for rows in (IMPRESSIONS, CLICKS):
        send(workspace, rows.with_columns(pl.col(pl.Datetime(time_zone="*")).dt.replace_time_zone(None)))
    changes = {"source": {"time_zone": "Asia/Tokyo"}, "clicks": {"negative_rate": 0.5}}
    changed = replace(workspace, config=override(workspace.config, changes))
    assert batches.redefine_stored(changed).read_again == 2
    assert_joined(changed, IMPRESSIONS, CLICKS)
    assert (stored(changed)["_time"].min(), stored(changed)["_weight"].max()) == (
        START - timedelta(hours=9),
        2,
    )
