"""A served row gets the features that training's join gives it, or the reply says that it did not."""

import sqlite3
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client import REGISTRY

from clickgate.feature_repo import offline
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration


@pytest.fixture
def reads(monkeypatch):
    """The keys of each read from the online store."""
    seen, read = [], OnlineReader.read
    monkeypatch.setattr(OnlineReader, "read", lambda *given: seen.append(given[2]) or read(*given))
    return seen


def served(client, rows):
    """The logged form of a request's rows."""
    reply = client.post("/predict", json={"rows": rows}).json()
    client.server.log.flush()
    logged = rig.stored(Workspace(client.server.config, client.server.storage)).tail(len(rows))
    assert logged["_score"].to_list() == reply["scores"]
    assert set(logged["_degraded"]) == {reply["degraded"]}
    return logged


def assert_same_features(found, expected, schema):
    names = [field.name for field in schema.store_fields]
    assert_frame_equal(found.select(names), expected.select(names), check_exact=True)


def test_rows_of_any_time_get_what_the_offline_join_gives(featured, monkeypatch):
    # From inside the log, past its end, and past the counts' TTL; every fifth has no time at all.
    raw = rig.raw_rows(400, days=6).with_columns(
        pl.when(pl.int_range(pl.len()) % 5 > 0).then("time"), pl.col("ad_id").shift(2)
    )
    expected = FeastStore(featured.workspace.storage, featured.workspace.config).join(
        as_stored(raw, featured.schema), featured.schema
    )
    assert 0 < expected["ad_impressions"].null_count() < 400
    with rig.serving(featured.workspace) as client:
        found = served(client, rig.as_json(raw))
        monkeypatch.setattr(offline, "join", lambda *_: pytest.fail("it was joined a second time"))
        assert_same_features(served(client, rig.as_json(raw)), found, featured.schema)
        before_expiry = raw.filter(pl.col("time").is_null() | (pl.col("time") < START + timedelta(days=4)))
        assert not served(client, rig.as_json(before_expiry))["_degraded"].any()
    assert_same_features(found, expected, featured.schema)
    np.testing.assert_allclose(found["_score"], featured.model.score(expected), atol=1e-6)


def test_a_supplied_feature_wins_and_a_null_one_is_looked_up(featured):
    with rig.serving(featured.workspace) as client:
        rows = [{"ad_id": "ad-0", **given} for given in ({}, {"ad_clicks": None}, {"ad_clicks": 0})]
        looked_up, null, supplied = served(client, rows)["ad_clicks"]
    assert looked_up == null > supplied == 0


def test_rank_reads_each_entity_once_and_then_from_its_cache(featured, reads):
    body = {"context": {"user_id": "user-0"}, "candidates": [{"ad_id": f"ad-{n % 30}"} for n in range(90)]}
    body["candidates"].append({"ad_id": "not in the store"})
    with rig.serving(featured.workspace) as client:
        reads.clear()
        first, second = (client.post("/rank", json=body).json()["candidates"] for _ in range(2))
    assert sorted(map(len, reads)) == [1, 31, 31]  # the user's counts; the ads' side table and counts
    assert [c["score"] for c in first] == [c["score"] for c in second]


@pytest.mark.parametrize("fault", ["down", "slow"])
def test_without_the_store_rows_are_scored_marked_and_counted_until_it_returns(featured, monkeypatch, fault):
    released = threading.Event()

    def fail(*_):
        if fault == "slow":
            released.wait()
        raise sqlite3.OperationalError("unable to open database file")

    degraded = REGISTRY.get_sample_value("clickgate_degraded_requests_total")
    with rig.serving(featured.workspace) as client:
        cached = served(client, [{"ad_id": "ad-0"}])
        with monkeypatch.context() as patch:
            patch.setattr(OnlineReader, "read", fail)
            patch.setattr(client.server.features._entries, "_timeout", 0.02)
            try:
                found = served(client, [{"ad_id": "ad-0"}, {"ad_id": "ad-1"}])
            finally:
                released.set()
        assert REGISTRY.get_sample_value("clickgate_degraded_requests_total") == degraded + 1
        assert found["_degraded"].all()
        assert found["advertiser"].to_list() == [cached["advertiser"][0], None]
        np.testing.assert_allclose(found["_score"], featured.model.score(found), atol=1e-6)
        rig.eventually(lambda: not served(client, [{"ad_id": "ad-1"}])["_degraded"][0])
        assert served(client, [{"ad_id": "ad-1"}])["advertiser"][0] is not None


def test_cached_values_give_way_to_newer_ones_and_expire_with_their_ttl(make_featured, reads):
    world = make_featured(START + timedelta(days=2, hours=2))
    workspace = world.workspace
    row = [{"ad_id": "ad-0"}]
    with rig.serving(workspace) as client:
        before = served(client, row)
        changed = {"ad_id": "ad-0", "advertiser": "new", "ad_category": None, "_time": workspace.now()}
        partitions.append(workspace.storage, partitions.side_table("ad"), pl.DataFrame([changed]))
        FeastStore(workspace.storage, workspace.config).publish()
        assert served(client, row).select("advertiser", "ad_category").row(0) == ("new", None)

        earlier = [{"ad_id": "ad-0", "time": (START + timedelta(days=1)).isoformat()}]
        assert served(client, earlier)["advertiser"][0] == before["advertiser"][0]
        backfill = changed | {"advertiser": "corrected", "_time": START}
        partitions.append(workspace.storage, partitions.side_table("ad"), pl.DataFrame([backfill]))
        FeastStore(workspace.storage, workspace.config).publish()
        assert served(client, earlier + row)["advertiser"].to_list() == ["corrected", "new"]

        expiry = before["_time"][0] - timedelta(seconds=before["_feature_age"][0]) + timedelta(days=2)
        reads.clear()
        for time, holds in ((expiry - timedelta(microseconds=1), True), (expiry, False)):
            workspace.storage.set_clock(time)
            found = served(client, row)
            assert (found["ad_impressions"][0] is not None) == holds
            assert_same_features(
                found,
                FeastStore(workspace.storage, workspace.config).join(found["ad_id", "user_id"], world.schema),
                world.schema,
            )
        assert reads == []


def test_counts_go_online_when_they_fall_due_without_waiting_for_an_ingest(make_workspace, monkeypatch):
    counted = {"key": "ad_id", "counts": {"window": "1h", "step": "1s"}}
    workspace = make_workspace(
        "demo", entities={"user": {"counts": None}, "ad": counted}, clicks={"wait": "1m"}
    )
    then = datetime.now(UTC) - timedelta(minutes=5)
    log = as_stored(rig.raw_rows(50), workspace.config.log_schema)
    partitions.append(
        workspace.storage, partitions.LOG, log.with_columns(_time=pl.lit(then, TIME_TYPE), ad_id=pl.lit("a"))
    )
    with monkeypatch.context() as patch:
        patch.setattr(type(workspace.storage), "now", lambda _: then)
        FeastStore(workspace.storage, workspace.config).publish()
    assert any(table.next_stamp for table in published(workspace.ledger).tables.values())
    rig.deploy(
        workspace,
        champion=rig.add_version(
            workspace, FeastStore(workspace.storage, workspace.config).join(log, workspace.config.log_schema)
        )[0],
    )
    with rig.serving(workspace) as client:
        rig.eventually(lambda: served(client, [{"ad_id": "a"}])["ad_impressions"][0] == 50, seconds=240)


def test_a_failed_offline_join_degrades_rather_than_leaks_newer_values(featured, monkeypatch):
    def fail(*_):
        raise OSError("the bucket is unreachable")

    with rig.serving(featured.workspace) as client:
        monkeypatch.setattr(offline, "join", fail)
        found = served(client, [{"ad_id": "ad-0", "time": START.isoformat()}, {"ad_id": "ad-0"}])
    assert found["_degraded"].all()
    assert found["ad_impressions"].is_null().to_list() == [True, False]
