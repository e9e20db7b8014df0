"""Real faults are caught in their first window, and nothing else is."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import LABEL
from clickgate.health.measuring import assessment
from clickgate.health.state import load_state
from tests.health.world import World, add_version, deploy

pytestmark = pytest.mark.integration


def some(rows, share):
    return pl.Series(np.random.default_rng(1).random(rows.height) < share)


def shifted(name):
    return lambda rows: rows.with_columns(pl.col(name) + 0.5 * pl.col(name).std())


def a_fifth_moved(name, *targets):
    def change(rows):
        target = pl.Series(np.random.default_rng(2).choice(targets, rows.height))
        return rows.with_columns(pl.when(some(rows, 0.2)).then(target).otherwise(name).alias(name))

    return change


def gone_null(name):
    return lambda rows: rows.with_columns(pl.lit(None, rows.schema[name]).alias(name))


def rekeyed(name):
    return lambda rows: rows.with_columns(pl.col(name) + "-new")


def clicks_kept(share):
    return lambda rows: rows.with_columns(pl.col(LABEL) * some(rows, share))


FAULTS = {
    "a skewed number shifted by half a deviation": (shifted("price"), "drift", "price"),
    "a bell-shaped number shifted by half a deviation": (shifted("scroll_depth"), "drift", "scroll_depth"),
    "a fifth moved among a few categories": (
        a_fifth_moved("device", "device-2", "device-3"),
        "drift",
        "device",
    ),
    "a fifth moved to a rare id": (a_fifth_moved("ad_id", "ad-500"), "drift", "ad_id"),
    "a fifth spread over the tail": (
        a_fifth_moved("site", *(f"site-{n}" for n in range(20, 60))),
        "drift",
        "site",
    ),
    "a constant that changed": (a_fifth_moved("market", "us"), "drift", "market"),
    "a number gone null": (gone_null("price"), "drift", "price"),
    "a column with a daily rhythm gone null": (gone_null("hour"), "drift", "hour"),
    "a multi-valued column gone null": (gone_null("interests"), "drift", "interests"),
    "re-keyed users": (rekeyed("user_id"), "drift", "user_id"),
    "re-keyed ads": (rekeyed("ad_id"), "drift", "ad_id"),
    "a halved click rate": (clicks_kept(0.5), "calibration", None),
    "a dead click stream": (clicks_kept(0), "clicks", None),
}


@pytest.fixture(scope="module")
def shared_world(make_workspace):
    return World(make_workspace)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_in_its_first_window_with_the_right_column(shared_world, fault):
    change, kind, column = FAULTS[fault]
    shared_world.hour(change)
    run = shared_world.monitor()
    assert (kind, column) in [(alert.kind, alert.column) for alert in run.alerts]
    assert run.reading.drifted == ([column] if column else [])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_at_most_two_of_a_hundred_windows_without_drift_raise_an_alert(make_world, seed):
    """Four days of the daily rhythm and of new ads, with from 500 to 8,000 rows an hour."""
    world = make_world(seed=seed)
    for rows in np.random.default_rng(seed).choice([500, 2_000, 8_000], 100):
        world.hour(rows=int(rows))
    run = world.monitor()
    print(f"{len({alert.start for alert in run.alerts})} of {len(run.windows)} windows raised an alert")
    assert len(run.windows) == 100
    assert len({alert.start for alert in run.alerts}) <= 2, [alert.text for alert in run.alerts]
    assert not run.retrain


def test_ids_that_are_all_rare_are_quiet_until_they_are_rekeyed(world):
    def flat(rows):
        ids = np.random.default_rng(rows.height).integers(30_000, size=rows.height)
        return rows.with_columns(user_id=pl.Series(ids).cast(pl.String))

    version = add_version(world.workspace, flat(world.history))
    deploy(world.workspace, champion=version)
    world.serve(flat(world.impressions(3_000)), version)
    world.serve(rekeyed("user_id")(flat(world.impressions(3_001))), version)
    assert [window.readings[0].drifted for window in world.monitor().windows] == [[], ["user_id"]]


def test_drifted_columns_are_ranked_by_how_much_the_model_leans_on_them(world):
    world.hour(lambda rows: rekeyed("market")(a_fifth_moved("site", "site-59")(rows)))
    site, market = world.monitor().reading.columns[:2]
    assert (site.name, market.name) == ("site", "market")
    assert site.distance < market.distance
    assert site.reliance > market.reliance == 0


def test_an_ignored_column_and_a_changed_mix_of_positions_raise_no_drift(make_world):
    world = make_world(monitoring={"ignore": ["market"]}, columns={"position": "placement"})
    with world.service() as send:
        send(rekeyed("market")(world.impressions()).with_columns(placement=pl.lit("placement-1")))
    assert world.monitor().reading.drifted == []


def test_open_traffic_is_reported_but_neither_alerts_nor_trains(world):
    world.hour(rekeyed("site"))
    run = world.monitor(at=world.time)
    assert run.reading.drifted == ["site"]
    assert (run.windows, run.alerts, run.stored_rows) == ((), (), 0)


def test_a_store_outage_and_stale_features_are_faults_and_not_drift(world):
    rows = gone_null("price")(world.impressions())
    world.serve(rows, _degraded=pl.lit(True), _feature_age=pl.lit(timedelta(days=2).total_seconds()))
    run = world.monitor()
    assert {alert.kind for alert in run.alerts} == {"degraded", "freshness"}
    assert load_state(world.workspace.ledger).streak is None


def test_a_feature_served_otherwise_than_training_computes_it_is_skew(make_world):
    side_table = {"user": {"counts": None}, "ad": {"counts": None, "categorical": ["advertiser"]}}

    def join(rows, schema=None):
        return rows.with_columns(advertiser=pl.col("ad_id").str.tail(1))

    world = make_world(entities=side_table, join=join)
    world.serve(rows := world.impressions())
    wrong = pl.when(some(rows, 0.4)).then(pl.col("advertiser").shuffle(0)).otherwise("advertiser")
    world.serve(world.impressions(), advertiser=wrong)
    run = world.monitor()
    assert run.windows[0].readings[0].skew == {"advertiser": 0}
    assert [(alert.kind, alert.column) for alert in run.alerts] == [("skew", "advertiser")]


def test_a_damaged_version_is_an_alert_and_its_traffic_still_trains(world):
    served = world.hour()
    [path] = [path for path in world.workspace.files.find("versions") if "reference" in path]
    world.workspace.files.write(path, b"damaged")
    run = world.monitor()
    assert [alert.kind for alert in run.alerts] == ["version"]
    assert run.stored_rows == served.height


def test_a_large_window_is_sampled_evenly_over_time_and_stored_whole(world, monkeypatch):
    monkeypatch.setattr(assessment, "QUALITY_ROWS", 2_000)
    monkeypatch.setattr("clickgate.labels.served.traffic.BLOCK_ROWS", 500)
    served = world.impressions(8_000)
    for index, flush in enumerate(served.iter_slices(500)):
        world.serve(rekeyed("market")(flush) if index >= 12 else flush)
    world.report(served)
    run = world.monitor()
    assert (run.reading.rows, run.reading.quality.rows, run.stored_rows) == (8_000, 2_000, 8_000)
    assert run.reading.drifted == ["market"]
