"""However the two streams arrive, the log ends with the labels that a plain join gives."""

import itertools
import random
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.labels import summary
from clickgate.storage import partitions
from clickgate.workflows.ingesting import ingest, replay
from tests.ingestion.files import START, stored
from tests.labels.world import (
    HOUR,
    assert_joined,
    hours,
    labels,
    reference,
    saved,
    send,
    simulate,
    workspace_at,
)

pytestmark = pytest.mark.integration

IMPRESSIONS, CLICKS = simulate()


def with_clicks(workspace, **settings):
    return replace(workspace, config=override(workspace.config, {"clicks": settings}))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20))])
def test_shuffled_pieces_store_the_labels_of_a_plain_join(workspace, seed):
    chance, (impressions, clicks) = random.Random(seed), simulate(seed=seed)
    pieces = []
    for rows in (impressions, clicks):
        # Odd seeds deal the rows out at random, so that every piece spans all the time.
        dealt = rows.sample(fraction=1, shuffle=True, seed=seed) if seed % 2 else rows
        cuts = [0, *sorted(chance.sample(range(10, rows.height), 3)), rows.height]
        pieces += [dealt[max(first - 5, 0) : last] for first, last in itertools.pairwise(cuts)]
    chance.shuffle(pieces)
    for piece in pieces:
        assert not send(workspace, piece).refused
    assert_joined(workspace, impressions, clicks)


def test_files_in_order_label_each_row_once_and_only_after_its_wait(workspace):
    assert send(workspace, hours(IMPRESSIONS, 0, 2)).streams.waiting == 600
    assert labels(workspace) == {}
    send(workspace, hours(CLICKS, 0, 2))
    assert_joined(workspace, hours(IMPRESSIONS, 0, 2), hours(CLICKS, 0, 2))
    send(workspace, hours(CLICKS, 2, 4))
    send(workspace, hours(IMPRESSIONS, 2, 6))
    assert_joined(workspace, IMPRESSIONS, hours(CLICKS, 0, 4))
    assert partitions.removed(workspace.ledger, partitions.LOG) == []


def test_impressions_around_a_missing_file_of_clicks_wait_for_it(workspace):
    for rows in (IMPRESSIONS, hours(CLICKS, 0, 2)):
        send(workspace, rows)
    streams = send(workspace, hours(CLICKS, 4, 9)).streams
    assert labels(workspace).items() < reference(IMPRESSIONS, CLICKS)[0].items()
    ((first, last),) = streams.gaps
    assert START + HOUR < first < START + 2 * HOUR < START + 4 * HOUR < last < START + 5 * HOUR
    assert "clicks are missing" in streams.problems[0]
    assert send(workspace, hours(CLICKS, 2, 4)).streams.corrected == 0
    assert_joined(workspace, IMPRESSIONS, CLICKS)


def test_impressions_from_before_the_first_click_wait(workspace):
    send(workspace, hours(CLICKS, 3, 9))
    assert send(workspace, hours(IMPRESSIONS, 0, 3)).streams.waiting_in_gaps == 900


def test_clicks_whose_ids_stop_matching_make_no_row_a_non_click(workspace):
    renamed = hours(CLICKS, 2, 9).with_columns(pl.col("impression_id").str.to_uppercase())
    for rows in (IMPRESSIONS, hours(CLICKS, 0, 2)):
        send(workspace, rows)
    assert send(workspace, renamed).streams.waiting_in_gaps > 1_000
    assert labels(workspace).items() < reference(IMPRESSIONS, CLICKS)[0].items()


def test_a_click_that_comes_after_its_row_was_labelled_corrects_it_and_says_so(workspace):
    expected = reference(IMPRESSIONS, CLICKS)[0]
    stray = pl.col("impression_id") == next(name for name, label in expected.items() if label)
    for rows in (hours(IMPRESSIONS, 0, 3), hours(IMPRESSIONS, 3, 6), CLICKS.filter(~stray)):
        send(workspace, rows)
    first, untouched = partitions.stored(workspace.ledger, partitions.LOG)
    result = send(workspace, CLICKS.filter(stray))
    assert (result.streams.newly_corrected, result.streams.newly_labelled) == (1, 0)
    assert "Corrected 1 stored labels" in result.warnings[0]
    assert [partition.path for partition in partitions.removed(workspace.ledger, partitions.LOG)] == [
        first.path
    ]
    assert untouched in partitions.stored(workspace.ledger, partitions.LOG)
    assert_joined(workspace, IMPRESSIONS, CLICKS)


def test_a_late_repeat_that_is_delivered_first_does_not_hide_the_click(workspace):
    repeats = CLICKS.with_columns(pl.col("click_time") + HOUR)
    for rows in (repeats, IMPRESSIONS, CLICKS):
        send(workspace, rows)
    assert_joined(workspace, IMPRESSIONS, pl.concat([repeats, CLICKS]).unique())


def test_calling_the_clicks_complete_labels_what_waits_but_not_later_impressions(workspace):
    clicks = hours(CLICKS, 0, 2)
    for rows in (hours(IMPRESSIONS, 0, 2), clicks):
        send(workspace, rows)
    assert ingest(workspace, clicks_complete=True).streams.waiting == 0
    assert len(labels(workspace)) == 600
    assert send(workspace, hours(IMPRESSIONS, 2, 3)).streams.waiting == 300
    send(workspace, hours(CLICKS, 2, 9))
    assert_joined(workspace, hours(IMPRESSIONS, 0, 3), CLICKS)


def test_a_new_wait_is_reported_and_the_next_ingest_labels_every_row_by_it(workspace):
    for rows in (IMPRESSIONS, CLICKS):
        send(workspace, rows)
    patient = with_clicks(workspace, wait="2h")
    assert summary.current(patient.storage, patient.config).behind
    assert ingest(patient).streams.newly_corrected > 0
    assert_joined(patient, IMPRESSIONS, CLICKS, 2 * HOUR)


def test_the_negative_rate_weights_the_non_clicks_that_the_join_finds(tmp_path, unchecked):
    workspace = workspace_at(tmp_path, {"negative_rate": 0.25})
    for rows in (IMPRESSIONS, CLICKS):
        send(workspace, rows)
    assert set(stored(workspace).select("_label", "_weight").rows()) == {(0, 4), (1, 1)}


def test_the_rows_are_those_of_the_joined_file_and_it_does_not_count_twice(workspace, tmp_path):
    expected = reference(IMPRESSIONS, CLICKS)[0]
    whole = IMPRESSIONS.with_columns(click=pl.col("impression_id").replace_strict(expected, default=None))
    plain = workspace_at(tmp_path / "plain", {"separate": False})
    send(plain, whole)
    send(with_clicks(workspace, separate=False), whole[:500])
    send(workspace, IMPRESSIONS)
    assert send(workspace, CLICKS).streams.duplicates == 500
    assert stored(workspace).equals(stored(plain))


def test_impressions_that_have_labels_and_clicks_without_times_are_refused(workspace):
    labelled = send(workspace, IMPRESSIONS.with_columns(click=pl.col("price") % 2)).batches[0]
    assert "its column click has clicks" in labelled.reason
    untimed = send(workspace, CLICKS.rename({"click_time": "when"})).batches[0]
    assert "Set clicks.time" in untimed.reason
    assert replay(with_clicks(workspace, time="when"), untimed.id).rows == CLICKS.height


def test_impressions_that_were_refused_for_lacking_a_label_are_replayed_once_it_is_set(tmp_path):
    workspace = workspace_at(tmp_path)
    refused = send(with_clicks(workspace, separate=False), IMPRESSIONS).batches[0]
    assert refused.status == "quarantined"
    assert replay(workspace, refused.id).streams.waiting == IMPRESSIONS.height


def test_a_damaged_file_of_labelled_rows_is_made_again_when_its_impressions_are_delivered(workspace):
    for rows in (IMPRESSIONS, CLICKS):
        send(workspace, rows)
    workspace.files.write(partitions.last(workspace.ledger, partitions.LOG).path, b"damaged")
    send(workspace, IMPRESSIONS)
    assert_joined(workspace, IMPRESSIONS, CLICKS)


def test_a_join_reads_only_the_files_near_the_new_ones(tmp_path, monkeypatch, unchecked):
    workspace, day, read = workspace_at(tmp_path, source={"duplicate_window": "1d"}), 24, []
    for number in (0, 5, 10):
        for rows in simulate(first_hour=number * day):
            send(workspace, rows)
    scan = partitions.scan
    monkeypatch.setattr(partitions, "scan", lambda w, partition: read.append(partition) or scan(w, partition))
    for rows in simulate(first_hour=11 * day):
        send(workspace, rows)
    assert min(partition.first_time for partition in read) >= START + timedelta(days=10)
    read.clear()
    ingest(workspace)
    assert read == []


def test_kuairand_in_shuffled_pieces_stores_the_labels_of_the_joined_file(make_workspace, shared_data):
    log = pl.read_csv(shared_data / "kuairand" / "log.csv.gz").with_row_index("impression_id")
    random = np.random.default_rng(0)
    clicked = log.filter(pl.col("is_click") == 1)
    delays = random.exponential(120_000, clicked.height).clip(max=1_800_000).astype(np.int64)
    clicks = clicked.select("impression_id", click_time=pl.col("time_ms") + delays).sort("click_time")
    whole = make_workspace("kuairand", columns={"id": "impression_id"}, entities={})
    ingest(whole, saved(whole.root, log))

    workspace = make_workspace(
        "kuairand", columns={"id": "impression_id"}, entities={}, clicks={"separate": True}
    )
    pieces = [*log.drop("is_click").sort("time_ms").iter_slices(32_000), *clicks.iter_slices(11_000)]
    for place in random.permutation(len(pieces)):
        ingest(workspace, saved(workspace.root, pieces[place]), clicks=pieces[place].width == 2)
    streams = summary.current(workspace.storage, workspace.config)
    last_wait = log.filter(pl.col("time_ms") + 1_800_000 > clicks["click_time"].max())
    assert (streams.waiting, streams.waiting_in_gaps) == (last_wait.height, 0)
    ingest(workspace, clicks_complete=True)
    assert stored(workspace).sort("_id").equals(stored(whole).sort("_id"))
