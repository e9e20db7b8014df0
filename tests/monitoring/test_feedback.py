"""Clicks meet their impressions, and served traffic becomes training rows exactly once."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.drift.outcomes import shown_since
from clickgate.feedback import closing, compaction, database, traffic
from clickgate.logs import partitions
from clickgate.logs.simulator import TRUE_PROBABILITY
from tests.monitoring.world import HOUR, LAUNCH, WAIT
from tests.serving import rig

SECOND = timedelta(seconds=1)


@pytest.fixture(params=["as logged", "merged"])
def world(request, world):
    """Every rule here must hold whether or not the logs have been merged."""
    world.merges = request.param == "merged"
    return world


def close(world, at=None):
    """The tallies of the windows that were due."""
    world.workspace.set_clock(at or world.time + WAIT)
    if getattr(world, "merges", False):
        compaction.compact(world.workspace)
    tallies = []
    while due := closing.next_due(world.workspace, world.workspace.now()):
        closing.close(world.workspace, due, also=lambda _: None)
        tallies.append(due.tally)
    return tallies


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
    assert world.workspace.files.find("feedback") == []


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


def test_late_and_orphaned_clicks_are_counted_once_and_label_nothing(world):
    served = world.hour()
    unclicked = served.filter(pl.col(LABEL) == 0).with_columns(pl.col(LABEL) + 1)
    world.report(unclicked[:5], after=WAIT + SECOND)
    world.report(unclicked[5:8].with_columns(pl.col(ID) + "-unknown"))
    [first] = close(world)
    # These happened in time, but arrive when their window has closed.
    world.report(unclicked[8:15])
    later = pl.concat([world.hour(), world.hour()])
    tallies = [first, *close(world)]
    assert [(t.late_clicks, t.orphaned_clicks) for t in tallies] == [(5, 3), (7, 0), (0, 0)]
    assert_stored(world, pl.concat([served, later]))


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
    world.report(served.with_columns(pl.lit(LAUNCH).alias(TIME)))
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


def test_rows_served_after_the_clicks_stopped_are_not_stored_as_negatives(world):
    alive = pl.col(TIME) < LAUNCH + HOUR / 2
    served = world.hour(lambda rows: rows.with_columns(pl.col(LABEL) * alive))
    [tally] = close(world)
    assert tally.fault == "no clicks"
    assert_stored(world, served.filter(pl.col(TIME) <= clicks(served)[TIME].max()))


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
    world.workspace.set_clock(still_waiting[TIME].min() + WAIT)
    found = pl.concat(shown_since(world.workspace, LAUNCH + HOUR))
    assert_frame_equal(found[ID, LABEL, "user_id"], pl.concat([first, second])[ID, LABEL, "user_id"])
    assert found["_version", "_role"].unique().rows() == [("v1", "champion")]


def test_a_run_that_dies_in_its_transaction_leaves_nothing_and_can_be_repeated(world):
    served = pl.concat([world.hour(), world.hour()])

    def die(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        closing.close(world.workspace, closing.next_due(world.workspace, world.time + WAIT), also=die)
    assert partitions.stored(world.workspace, partitions.LOG) == []
    assert len(close(world)) == 2
    assert_stored(world, served)


def test_clicks_of_impressions_that_came_in_files_are_neither_late_nor_orphaned(world):
    served = world.hour()
    elsewhere = served.head(20).select(pl.col(ID) + "-in-a-file", TIME)
    partitions.append(world.workspace, partitions.IMPRESSIONS, elsewhere.head(15))
    partitions.append(world.workspace, partitions.FEEDBACK, elsewhere.with_columns(clicked=True))
    [tally] = close(world)
    assert (tally.clicks, tally.late_clicks, tally.orphaned_clicks) == (clicks(served).height, 0, 5)
