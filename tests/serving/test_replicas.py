"""Small views are read ahead of requests, and answer just as the store would."""

import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.storing import store_rows
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.serving.lookup.cache import Cache
from clickgate.serving.lookup.preloading import Preloader
from clickgate.storage import partitions
from tests.serving import rig
from tests.serving.test_features import assert_same_features, served
from tests.simulated import as_stored

ROWS = [{"ad_id": f"ad-{n}", "user_id": f"user-{n}"} for n in (*range(60), "that is new")]


@pytest.fixture
def world(make_featured):
    return make_featured()


def is_read_ahead(client, world):
    client.server.features.follow()
    caches = client.server.features._online.caches
    return all(caches[view.name].get(["no such key"]) != [None] for view in views(world.schema))


def assert_served_as_joined_without_the_store(client, world, rows, monkeypatch):
    rig.eventually(lambda: is_read_ahead(client, world))
    with monkeypatch.context() as patch:
        patch.setattr(OnlineReader, "read", lambda *_: 1 / 0)
        found = served(client, rows)
    assert not found["_degraded"].any()
    asked = found["ad_id", "user_id", "_time"] if "time" in rows[0] else found["ad_id", "user_id"]
    assert_same_features(
        found,
        FeastStore(world.workspace.storage, world.workspace.config).join(asked, world.schema),
        world.schema,
    )
    return found


def test_known_and_unknown_keys_need_no_read_and_follow_each_publish(world, monkeypatch):
    workspace = world.workspace
    with rig.serving(workspace) as client:
        before = assert_served_as_joined_without_the_store(client, world, ROWS, monkeypatch)
        assert before["ad_impressions"].count() and before["advertiser"][-1] is None

        new = (
            Simulator()
            .ads()
            .head(1)
            .with_columns(ad_id=pl.lit(ROWS[-1]["ad_id"]), _time=pl.lit(0, TIME_TYPE))
        )
        partitions.append(workspace.storage, partitions.side_table("ad"), new)
        FeastStore(workspace.storage, workspace.config).publish()
        after = assert_served_as_joined_without_the_store(client, world, ROWS, monkeypatch)
        assert after["advertiser"][-1] == new["advertiser"].item()


@pytest.mark.integration
def test_the_counts_that_traffic_makes_after_an_old_log_are_read_ahead_too(world, monkeypatch):
    day = (datetime.now(UTC) - START) / timedelta(days=1) - 0.5
    traffic = as_stored(rig.raw_rows(300, day=day, days=0.25), world.schema).drop(TRUE_PROBABILITY)
    store_rows(
        world.workspace.storage,
        world.workspace.config,
        [traffic.with_columns(pl.col("_id") + "-later")],
        "served",
    )
    FeastStore(world.workspace.storage, world.workspace.config).publish()
    timed = [row | {"time": datetime.now(UTC).isoformat()} for row in ROWS]
    with rig.serving(world.workspace) as client:
        untimed = assert_served_as_joined_without_the_store(client, world, ROWS, monkeypatch)
        recent = assert_served_as_joined_without_the_store(client, world, timed, monkeypatch)
    assert recent["ad_impressions"].count() and not recent["ad_impressions"].equals(untimed["ad_impressions"])


@pytest.mark.parametrize("obstacle", ["preload_entries", "cache_bytes", "an emptied store"])
def test_a_view_that_is_not_read_whole_leaves_other_keys_to_the_store(world, obstacle):
    workspace, view = world.workspace, next(view for view in views(world.schema) if not view.rolling)
    settings = workspace.config.serving
    if obstacle == "an emptied store":
        shutil.rmtree(workspace.storage.state("feast"))
    else:
        settings = settings.model_copy(update={obstacle: 5 if "entries" in obstacle else 9_000})
    cache = Cache(settings)
    preloader = Preloader(workspace.files, settings, FeastStore(workspace.storage, workspace.config))
    preloader.fill(view, published(workspace.ledger), cache)
    preloader._thread.shutdown(wait=True)
    assert cache.get(["ad-0", "no such key"]) == [None, None]
