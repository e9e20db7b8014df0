"""Refreshing features when Redis is down, or has forgotten them."""

from datetime import timedelta

import polars as pl
import pytest

from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.views import views
from clickgate.logs import partitions
from clickgate.logs.simulator import START
from tests.stores import servers

pytestmark = pytest.mark.integration


def test_a_refresh_outlives_an_outage_and_refills_a_redis_that_came_back_behind(make_workspace, redis):
    workspace = make_workspace("demo", stores={"online": redis.address})
    (side,) = (view for view in views(workspace.config.log_schema) if not view.rolling)

    def deliver(ad, day):
        row = {"ad_id": ad, "advertiser": f"owner of {ad}", "_time": START + timedelta(days=day)}
        partitions.append(workspace, partitions.side_table("ad"), pl.DataFrame([row]))

    def advertisers():
        return [entry[1] for entry in OnlineReader(workspace).read(side, ["first", "second"])]

    deliver("first", 0)
    before = FeastStore(workspace).publish()
    redis.stop()
    snapshot = redis.snapshot.read_bytes()
    assert FeastStore(workspace).publish() == before  # with nothing new, it needs no Redis
    deliver("second", 1)
    with pytest.raises(ClickgateError, match=r"stores\.online"):
        FeastStore(workspace).publish()
    assert published(workspace) == before

    redis.start()
    FeastStore(workspace).publish()
    redis.stop()
    redis.snapshot.write_bytes(snapshot)
    redis.start()
    assert advertisers() == ["owner of first", None]
    FeastStore(workspace).publish()
    assert advertisers() == ["owner of first", "owner of second"]


@pytest.mark.parametrize(
    "address",
    ["localhost:6379", "redis://", "redis://host:port", "redis://host/zero", "redis://host?colour=red"],
)
def test_a_malformed_address_is_refused_with_the_form_to_use(make_workspace, address):
    with pytest.raises(InputError, match="redis://"):
        RedisStore(make_workspace("demo", stores={"online": address})).feast_settings()


def test_the_options_of_an_address_reach_both_clients(make_workspace, tmp_path):
    server = servers.Redis(tmp_path, tls=True)
    workspace = make_workspace("demo", stores={"online": server.address})
    (side,) = (view for view in views(workspace.config.log_schema) if not view.rolling)
    row = {"ad_id": "a", "advertiser": "owner", "_time": START}
    partitions.append(workspace, partitions.side_table("ad"), pl.DataFrame([row]))
    server.start()
    try:
        store = FeastStore(workspace)
        assert not store.is_stale(store.publish())
        assert store.latest(side, ["a"])[0][1] == "owner"
    finally:
        server.stop()


def test_a_cluster_of_three_serves_and_drops_features_and_doctor_tells_how_to_name_it(
    make_workspace, tmp_path, cli
):
    ads = [f"ad {number}" for number in range(50)]
    with servers.redis_cluster(tmp_path) as address:
        assert (
            "add ?cluster=true" in cli("-C", make_workspace(stores={"online": address}).root, "doctor").stdout
        )
        workspace = make_workspace(stores={"online": f"{address}?cluster=true"})
        assert cli("-C", workspace.root, "doctor").exit_code == 0
        (side,) = (view for view in views(workspace.config.log_schema) if not view.rolling)
        for day, some in enumerate((ads[:1], ads[1:])):
            rows = pl.DataFrame({"ad_id": some, "advertiser": some, "_time": START + timedelta(days=day)})
            partitions.append(workspace, partitions.side_table("ad"), rows)
        store = FeastStore(workspace)
        assert not store.is_stale(store.publish())
        assert [entry[1] for entry in store.latest(side, ads)] == ads
        with workspace.ledger.transaction() as connection:
            partitions.remove(connection, [partitions.last(workspace, partitions.side_table("ad"))])
        store.publish()
        assert [entry[1] for entry in store.latest(side, ads)] == [ads[0], *[None] * 49]
