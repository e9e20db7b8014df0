"""Clicks meet their impressions, and served traffic becomes training rows exactly once."""

import shutil
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.health.outcomes import shown_since
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.ingestion.stored import corrections
from clickgate.labels import database, labelled, scope, state
from clickgate.labels.served import traffic, windows
from clickgate.storage import partitions
from clickgate.workflows import batches, maintaining
from clickgate.workflows.ingesting import ingest
from clickgate.workflows.workspace import Workspace
from tests.components.small import reconfigured
from tests.health.world import HOUR, LAUNCH, WAIT
from tests.labels.world import close, saved
from tests.serving import rig

pytestmark = pytest.mark.integration

SECOND, DAY = timedelta(seconds=1), timedelta(days=1)


def assert_stored(world, rows):
    expected = rows.drop(TRUE_PROBABILITY).sort(ID)
    assert_frame_equal(world.log().sort(ID)[expected.columns], expected)


def clicks(rows):
    return rows.filter(pl.col(LABEL) == 1)


def test_shown_rows_are_stored_once_and_only_after_their_wait(world):
    first, second = world.hour(), world.hour()
    assert close(world, at=LAUNCH + HOUR + WAIT - SECOND) == []
    assert len(close(world, at=LAUNCH + HOUR + WAIT)) == 1
    assert_stored(world, first)
    assert [tally.clicks for tally in close(world)] == [clicks(second).height]
    assert close(world) == []
    assert_stored(world, pl.concat([first, second]))


def test_the_tests_own_prediction_log_is_what_the_real_service_writes(launched, tmp_path):
    real, direct = launched.copy(tmp_path / "real"), launched.copy(tmp_path / "direct")
    with real.service() as send:
        send(rows := real.impressions(200))
    direct.serve(rows)
    written = rig.stored(direct.workspace)
    assert_frame_equal(rig.stored(real.workspace).drop("_unit", "_unread"), written, check_column_order=False)


def test_unshown_candidates_repeats_and_shadow_rows_never_become_rows(world):
    served = world.impressions()
    world.serve(served, _route=pl.lit("rank"))
    world.serve(served.head(100))
    world.serve(served, role="shadow")
    shown = served.gather_every(3)
    world.report(shown)
    world.report(shown)
    [tally] = close(world)
    assert (tally.served, tally.shown) == (served.height, shown.height)
    assert_stored(world, shown)


def unclicked(rows):
    return rows.with_columns(pl.col(LABEL) * 0)


def with_clicks_on(rows, clicked):
    return rows.with_columns(pl.max_horizontal(LABEL, pl.col(ID).is_in(clicked[ID].implode())))


def test_late_and_orphaned_clicks_label_nothing_and_punctual_ones_count_whenever_they_come(world):
    served = world.hour()
    more = served.filter(pl.col(LABEL) == 0).with_columns(pl.col(LABEL) + 1)
    world.report(more[:5], after=WAIT + SECOND)
    world.report(more[5:8].with_columns(pl.col(ID) + "-unknown"))
    [first] = close(world)
    assert (first.late_clicks, first.orphaned_clicks) == (5, 3)
    assert_stored(world, served)
    world.report(more[8:15])
    later = pl.concat([world.hour(), world.hour()])
    close(world)
    assert_stored(world, pl.concat([with_clicks_on(served, more[8:15]), later]))


def test_a_click_without_a_time_counts_whenever_it_arrives(world, unchecked):
    world.serve(served := world.impressions())
    world.report(unclicked(served))
    close(world, at=world.time + DAY)
    by_file, by_service = clicks(served)[:100], clicks(served)[100:]
    ingest(world.workspace, saved(world.workspace.root, by_file.select(impression_id=ID)), clicks=True)
    with rig.serving(world.workspace) as client:
        client.post("/feedback", json={"clicked": by_service[ID].to_list()}).raise_for_status()
    close(world, at=world.time + DAY)
    assert_stored(world, served)


def test_an_id_that_is_served_again_in_a_later_window_stays_the_first_impression(world):
    first = world.hour()
    world.serve(first.head(50).with_columns(pl.col(TIME) + HOUR, price=0.0))
    second = world.hour()
    close(world)
    assert_stored(world, pl.concat([first, second]))


def test_a_few_late_clicks_let_a_model_go_on_and_more_of_them_or_a_removal_do_not(world, unchecked):
    served, workspace = world.hour(), world.workspace
    close(world)
    [learned] = (p.path for p in partitions.stored(workspace.ledger, partitions.LOG))
    more, outdated = served.filter(pl.col(LABEL) == 0).with_columns(pl.col(LABEL) + 1), []
    for some in (more[:2], more[2:4], more[4:12]):
        world.report(some)
        close(world)
        outdated.append(corrections.any_outdated(workspace.ledger, [learned]))
    assert outdated == [False, False, True]

    wrong = ingest(workspace, saved(workspace.root, more[12:13].select(id=ID, time=TIME)), clicks=True)
    assert wrong.streams.newly_corrected == 1
    [learned] = (p.path for p in partitions.stored(workspace.ledger, partitions.LOG))
    batches.remove(workspace, wrong.batches[0].id, reason="a bot")
    assert corrections.any_outdated(workspace.ledger, [learned])
    assert_stored(world, with_clicks_on(served, more[:12]))


def test_a_removed_window_stays_out_whatever_clicks_come(world):
    first, second = world.hour(), world.hour()
    close(world)
    batches.remove(
        world.workspace, partitions.stored(world.workspace.ledger, partitions.LOG)[0].batch, reason="bots"
    )
    world.report(first.with_columns(pl.col(LABEL) * 0 + 1)[:10])
    close(world)
    assert_stored(world, second)


def test_a_corrected_row_keeps_its_place_in_a_log_without_times(make_world):
    world = make_world(columns={"time": None})
    served = world.hour()
    world.hour()
    close(world)
    before, more = world.log().sort(TIME), served.filter(pl.col(LABEL) == 0)[:30]
    assert before[TIME].is_unique().all()
    world.report(more.with_columns(pl.col(LABEL) + 1))
    close(world)
    assert_frame_equal(world.log().sort(TIME), with_clicks_on(before, more))


def test_a_lost_ledger_closes_the_windows_again_and_changes_no_row(world):
    served = pl.concat([world.hour(), world.hour()])
    close(world)
    paths = [p.path for p in partitions.stored(world.workspace.ledger, partitions.LOG)]
    shutil.rmtree(world.workspace.root / "state" / "ledger")
    maintaining.reconcile(world.workspace.root)
    world.workspace = Workspace.open(world.workspace.root)
    assert [tally.shown for tally in close(world)] == [3_000, 3_000]
    assert [p.path for p in partitions.stored(world.workspace.ledger, partitions.LOG)] == paths
    assert_stored(world, served)


def test_clean_clears_old_traffic_and_keeps_what_newer_labels_are_made_from(world):
    old = world.hour()
    world.serve(lost := world.impressions())
    world.report(unclicked(lost))
    close(world)
    labelled_then = world.log()
    world.time += 80 * DAY
    new = world.hour()
    close(world, at=world.time + 15 * DAY)
    maintaining.clean(world.workspace)
    for kind in (partitions.PREDICTIONS, partitions.FEEDBACK, "served"):
        assert [p.rows for p in partitions.stored(world.workspace.ledger, kind)] == [new.height]
    assert state.load(scope.of_service(world.workspace.storage, world.workspace.config)).waiting == {}
    world.workspace = reconfigured(world.workspace, clicks={"wait": "1h"})  # which labels every row again
    close(world, at=world.workspace.now())
    assert_stored(world, pl.concat([old.join(labelled_then, on=ID, how="semi"), new]))


def test_rows_that_retention_has_cleared_are_not_made_again(world):
    world.workspace = reconfigured(world.workspace, retention={"logs": "1d"})
    old = world.hour()
    world.time += 3 * DAY
    new = world.hour()
    close(world)
    assert maintaining.clean(world.workspace).log_rows == old.height
    world.report(old)
    close(world)
    assert_stored(world, new)


def test_closing_a_window_reads_nothing_from_before_the_duplicate_window(world, monkeypatch):
    world.hour(rows=300)
    world.time += 10 * DAY
    close(world)
    world.hour(rows=300)
    scan, read = partitions.scan, []
    monkeypatch.setattr(partitions, "scan", lambda w, partition: read.append(partition) or scan(w, partition))
    close(world)
    assert min(partition.last_time for partition in read) > LAUNCH + 10 * DAY
    read.clear()
    close(world)
    assert read == []


def test_a_click_at_the_very_end_of_the_wait_counts(world):
    world.serve(served := world.impressions())
    world.report(served, after=WAIT)
    close(world)
    assert_stored(world, served)


def test_events_stamped_before_their_impressions_wait_for_them(world):
    served = pl.concat([world.impressions(), world.impressions()])
    world.serve(served)
    world.report(served.with_columns(pl.lit(LAUNCH).alias(TIME)))
    assert [tally.orphaned_clicks for tally in close(world)] == [0, 0]
    assert_stored(world, served)


def test_replayed_rows_belong_to_the_window_in_which_they_were_logged(world):
    served = world.impressions()
    replayed = served.with_columns(pl.col(TIME) - timedelta(days=900))
    world.serve(replayed)
    world.serve(replayed.head(1))
    world.report(replayed)
    assert [tally.served for tally in close(world)] == [served.height]
    assert_stored(world, replayed)


@pytest.mark.parametrize("shown", ["reported", "predicted"])
def test_clicks_alone_are_training_rows_only_if_every_prediction_counts_as_shown(
    make_world, cli, tmp_path, shown
):
    world = make_world(clicks={"shown": shown})
    world.serve(served := world.impressions())
    clicks(served).select(impression_id=ID, time=pl.col(TIME) + SECOND).write_csv(tmp_path / "clicks.csv")
    assert cli("-C", world.workspace.root, "ingest", tmp_path / "clicks.csv", "--clicks").exit_code == 0
    [tally] = close(world)
    assert tally.fault == ("only clicks" if shown == "reported" else None)
    assert_stored(world, served.clear() if shown == "reported" else served)
    world.workspace = reconfigured(world.workspace, clicks={"shown": "predicted"})
    close(world)
    assert_stored(world, served)


def test_the_rows_of_an_outage_wait_for_its_clicks(world):
    served = pl.concat([world.impressions(), world.impressions()])
    world.serve(served)
    world.report(served.with_columns(pl.col(LABEL) * (pl.col(TIME) < LAUNCH + 1.5 * HOUR)))
    assert [tally.fault for tally in close(world)] == [None, "no clicks"]
    assert_stored(world, served.filter(pl.col(TIME) < LAUNCH + timedelta(minutes=55)))
    world.report(clicks(served))
    close(world, at=world.time + DAY)
    assert_stored(world, served)


def test_an_outage_whose_clicks_are_lost_can_be_called_complete(world):
    served = world.hour(unclicked)
    close(world)
    assert ingest(world.workspace, clicks_complete=True).streams.newly_labelled == served.height
    assert_stored(world, served)


def test_hours_without_traffic_close_as_one_window(world):
    world.hour()
    world.time += 50 * HOUR
    world.hour()
    assert [tally.served for tally in close(world)] == [3_000, 0, 3_000]


def test_rows_replayed_into_different_windows_keep_their_windows(world):
    for days in (-900, 900, -900):
        world.serve(world.impressions(300).with_columns(pl.col(TIME) + timedelta(days=days)))
    world.serve(world.impressions(100))
    assert [tally.served for tally in close(world)] == [300, 300, 300, 100]


def test_a_window_of_many_frames_is_stored_whole(world, monkeypatch):
    monkeypatch.setattr(database, "FRAME_ROWS", 700)
    monkeypatch.setattr(traffic, "BLOCK_ROWS", 200)
    served = world.impressions()
    for flush in served.iter_slices(1_000):
        world.serve(flush)
    shown = pl.concat([served[:400], served[900:]])
    world.report(shown)
    close(world)
    assert_stored(world, shown)


def test_outcomes_are_the_training_labels_whether_or_not_their_windows_have_closed(world):
    world.hour()
    first = world.hour()
    world.serve(first, role="shadow")
    close(world)
    world.time += 30 * HOUR
    second, still_waiting = world.hour(), world.hour()
    world.workspace.storage.set_clock(still_waiting[TIME].min() + WAIT)
    found = pl.concat(shown_since(world.workspace.storage, world.workspace.config, LAUNCH + HOUR))
    assert_frame_equal(found[ID, LABEL, "user_id"], pl.concat([first, second])[ID, LABEL, "user_id"])
    assert found["_version", "_role"].unique().rows() == [("v1", "champion")]


@pytest.mark.parametrize(
    "step", [(partitions, "commit"), (labelled.Revision, "commit"), (windows, "advance")]
)
def test_a_run_that_dies_in_any_of_its_transactions_can_be_repeated(world, monkeypatch, step):
    served, work = pl.concat([world.hour(), world.hour()]), getattr(*step)

    def die(*arguments):
        work(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, die)
        close(world)
    assert [tally.shown for tally in close(world)] == [3_000, 3_000]
    assert_stored(world, served)
    assert {(batch.rows, batch.duplicates) for batch in batches.batches(world.workspace)} == {(3_000, 0)}


def test_clicks_of_impressions_that_came_in_files_are_neither_late_nor_orphaned(world, unchecked):
    served = world.hour()
    elsewhere = served.head(20).with_columns(pl.col(ID) + "-in-a-file", pl.col(LABEL) * 0 + 1)
    file = elsewhere.head(15).rename({ID: "impression_id", TIME: "time"}).drop(LABEL, "_weight")
    file = file.with_columns(pl.col(pl.List(pl.String)).list.join(","))
    separate = reconfigured(world.workspace, clicks={"separate": True})
    assert ingest(separate, saved(separate.root, file)).rows == 15
    world.report(elsewhere)
    [tally] = close(world)
    assert (tally.clicks, tally.late_clicks, tally.orphaned_clicks) == (clicks(served).height, 0, 5)
