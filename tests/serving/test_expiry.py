"""A reply is degraded when a view's counts have all expired, and not when one key has had no traffic."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickgate.config.schema import Field
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import PublishedFeatures, PublishedTable, published
from clickgate.features.views import Rolling, View
from clickgate.health.measuring.feature_health import skew
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY
from clickgate.serving.lookup.expiry import expired_rows
from clickgate.storage import partitions
from tests.serving import rig
from tests.serving.test_features import served
from tests.simulated import as_stored

COUNTS = {"ad_impressions": 9, "ad_clicks": 1, "ad_click_rate": 0.1}


def test_after_training_on_an_old_log_a_row_with_todays_time_is_degraded(featured):
    today = {"time": datetime.now(UTC).isoformat()}
    with rig.serving(featured.workspace) as client:

        def is_degraded(*rows):
            return client.post("/predict", json={"rows": rows}).json()["degraded"]

        assert is_degraded({"ad_id": "ad-0", **today})
        assert is_degraded({"ad_id": "ad-0"}, {"user_id": "user-0", **today})
        ranking = client.post("/rank", json={"context": today, "candidates": [{"ad_id": "ad-0"}] * 2})
        assert ranking.json()["degraded"]
        # These get the counts of the log's end, need none, or bring their own.
        assert not is_degraded({"ad_id": "ad-0"}, {"ad_id": "never seen"})
        assert not is_degraded({"ad_id": "ad-0"}, {"site": "site-0", **today})
        assert not is_degraded({"ad_id": "ad-0", **COUNTS, **today})


def test_the_last_counts_of_an_old_log_are_no_skew_but_other_counts_are(featured):
    workspace, asked = featured.workspace, [{"ad_id": ad} for ad in featured.raw["ad_id"].tail(20)]
    with rig.serving(workspace) as client:
        logged = served(client, asked)
    features, state = FeastStore(workspace.storage, workspace.config), published(workspace.ledger)

    assert logged["ad_impressions"].count() == 20
    assert set(skew(logged, featured.schema, features, state).values()) == {0}
    doubled = logged.with_columns(pl.col("ad_impressions") * 2)
    assert skew(doubled, featured.schema, features, state)["ad_impressions"] == 1


def test_replies_are_degraded_once_nothing_has_fed_the_counts_for_a_window(make_featured):
    world = make_featured(START + timedelta(days=2, hours=2))
    workspace = world.workspace
    row = [{"ad_id": "ad-0"}]
    with rig.serving(workspace) as client:
        assert not served(client, [*row, {"ad_id": "never seen"}])["_degraded"].any()
        workspace.storage.set_clock(START + timedelta(days=5))
        assert served(client, row).select("ad_impressions", "_degraded").row(0) == (None, True)
        # Publishing takes the expired counts out of the online store.
        FeastStore(workspace.storage, workspace.config).publish()
        assert served(client, row)["_degraded"][0]

        newer = as_stored(rig.raw_rows(50, day=4, days=0.5), world.schema).drop(TRUE_PROBABILITY)
        partitions.append(workspace.storage, partitions.LOG, newer.with_columns(ad_id=pl.lit("ad-1")))
        FeastStore(workspace.storage, workspace.config).publish()
        assert served(client, row).select("ad_impressions", "_degraded").row(0) == (None, False)


def day(number):
    return START + timedelta(days=number)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (PublishedTable(last_stamp=day(0), online_through=day(0)), [False, True, True, True]),
        (
            PublishedTable(last_stamp=day(5), online_through=day(0), next_stamp=day(5)),
            [False, True, False, True],
        ),
        (PublishedTable(last_stamp=day(5), next_stamp=day(5)), [False, False, False, True]),
        (PublishedTable(last_removal=1), [True]),
        (PublishedTable(), [False]),
    ],
    ids=["all online", "some to come", "all to come", "all removed", "never filled"],
)
def test_a_view_has_expired_a_window_after_the_last_counts_that_a_row_can_see(table, expected):
    view = View("ad", ("ad_id",), (Field("n", "numeric"),), Rolling(timedelta(days=2), timedelta(hours=1)))
    times = [day(1.99), day(2), day(6), None]
    assert expired_rows(view, PublishedFeatures(tables={view.name: table}), times, day(7)) == expected
