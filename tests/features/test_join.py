"""Counts, side tables and the point-in-time join, through the real Feast store."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.feature_repo.access import open_store
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration

HOUR = timedelta(hours=1)
WAIT = timedelta(minutes=30)
WINDOW = timedelta(hours=6)
AD = {"key": "ad_id", "counts": {"window": "6h"}, "categorical": ["Brand name"], "multi": ["size_y"]}


@pytest.fixture
def workspace(make_workspace):
    empty = make_workspace(entities={}, clock="simulated")
    workspace = Workspace.of(empty.root, override(empty.config, {"entities": {"ad": AD}}))
    workspace.storage.set_clock(START + timedelta(days=2, hours=2))
    return workspace


def side(workspace, *rows):
    schema = {"ad_id": pl.String, "_time": TIME_TYPE, "Brand name": pl.String, "size_y": pl.List(pl.String)}
    partitions.append(
        workspace.storage, partitions.side_table("ad"), pl.DataFrame(rows, schema, orient="row")
    )


def ask(workspace, *rows, **supplied):
    frame = pl.DataFrame(rows, {"ad_id": pl.String, "_time": TIME_TYPE}, orient="row").with_columns(
        **supplied
    )
    return FeastStore(workspace.storage, workspace.config).join(frame, workspace.config.log_schema)


def online(workspace, ad):
    view = views(workspace.config.log_schema)[1]
    reply = open_store(workspace.storage, workspace.config).get_online_features(
        [f"{view.name}:ad_impressions"], [{view.join_key: ad}]
    )
    return reply.to_dict()["ad_impressions"][0]


def counted_by_hand(log, ad, time):
    """(impressions, clicks) as of the ad's last published step, if that has not expired."""
    own = [(t.replace(minute=0, second=0, microsecond=0) + HOUR + WAIT, y) for a, t, y in log if a == ad]
    last = max((stamp for stamp, _ in own if stamp <= time), default=None)
    if ad is None or last is None or time - last >= WINDOW:
        return None, None
    labels = [y for stamp, y in own if last - WINDOW < stamp <= last]
    return len(labels), sum(labels)


def test_every_row_comes_back_in_order_with_the_counts_from_before_it(workspace):
    schema = workspace.config.log_schema
    rows = stored_rows(schema, 600)
    rows = pl.concat([rows, rows.head(50), rows.tail(5).with_columns(ad_id=None)]).sample(
        fraction=1, shuffle=True, seed=1
    )
    # The middle of the log arrives last, so counts on both sides of it must be recomputed.
    late = pl.col("_time").is_between(START + 20 * HOUR, START + 23 * HOUR)
    for part in (rows.filter(~late), rows.filter(late)):
        partitions.append(workspace.storage, partitions.LOG, part.sort("_time"))
        FeastStore(workspace.storage, workspace.config).publish()

    joined = FeastStore(workspace.storage, workspace.config).join(rows, schema)

    assert joined.select(rows.columns).equals(rows)
    log = rows.select("ad_id", "_time", "_label").rows()
    expected = [counted_by_hand(log, ad, time) for ad, time, _ in log]
    assert joined.select("ad_impressions", "ad_clicks").rows() == expected
    assert sum(impressions is not None for impressions, _ in expected) > 100
    in_time_order = rows.sort("_time", maintain_order=True)
    shards = [
        FeastStore(workspace.storage, workspace.config).join(shard, schema)
        for shard in in_time_order.iter_slices(170)
    ]
    assert pl.concat(shards).equals(joined.sort("_time", maintain_order=True))


def test_a_planted_future_value_is_not_returned(workspace):
    noon, instant = START + 12 * HOUR, timedelta(microseconds=1)
    side(workspace, ("a", datetime(1970, 1, 1, tzinfo=UTC), "old", ["s", "m"]), ("b", noon, "future", None))
    side(workspace, ("a", noon, "future", ["l"]))
    impression = stored_rows(workspace.config.log_schema, 1).with_columns(ad_id=pl.lit("a"), _time=noon)
    partitions.append(workspace.storage, partitions.LOG, impression)
    FeastStore(workspace.storage, workspace.config).publish()
    stamp = noon + HOUR + WAIT

    times = [noon - instant, noon, stamp - instant, stamp, stamp + WINDOW - instant, stamp + WINDOW]
    joined = ask(workspace, *(("a", time) for time in times), ("b", noon - instant), ("c", noon))

    assert joined["Brand name"].to_list() == ["old", *["future"] * 5, None, None]
    assert joined["size_y"].to_list()[:2] == [["s", "m"], ["l"]]
    assert joined["ad_impressions"].to_list() == [None, None, None, 1, 1, None, None, None]


def test_a_row_without_a_time_gets_the_latest_and_a_supplied_value_wins(workspace):
    side(workspace, ("a", START, "old", None), ("a", START + HOUR, "wrong", None))
    side(workspace, ("a", START + HOUR, "corrected", None))
    FeastStore(workspace.storage, workspace.config).publish()

    supplied = {"Brand name": pl.Series([None, "mine"])}
    assert ask(workspace, ("a", None), ("a", None), **supplied)["Brand name"].to_list() == [
        "corrected",
        "mine",
    ]


def test_online_counts_wait_for_their_time_and_a_backfill_never_replaces_them(workspace):
    def store(count, time):
        rows = stored_rows(workspace.config.log_schema, count).with_columns(ad_id=pl.lit("a"), _time=time)
        partitions.append(workspace.storage, partitions.LOG, rows)
        FeastStore(workspace.storage, workspace.config).publish()

    now = workspace.now()
    store(3, now - 3 * HOUR)
    store(4, now)
    assert online(workspace, "a") == 3

    workspace.storage.set_clock(now + 2 * HOUR)
    FeastStore(workspace.storage, workspace.config).publish()
    assert online(workspace, "a") == 7

    store(20, now - 30 * HOUR)
    assert online(workspace, "a") == 7
    store(2, now - HOUR)
    assert online(workspace, "a") == 9
    assert (
        FeastStore(workspace.storage, workspace.config).publish().revision
        == published(workspace.ledger).revision
        == 5
    )
