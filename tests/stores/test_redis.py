"""Redis as the online store: when it is down, has forgotten features, is shared or is a cluster."""

import shutil
import socket
import subprocess
import time
from datetime import timedelta

import polars as pl
import pytest
from redis import Redis, RedisCluster

from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.access import open_store
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.store import read_published
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START
from clickgate.storage import partitions
from tests.stores import servers

pytestmark = pytest.mark.integration


def side_view(workspace):
    (side,) = (view for view in views(workspace.config.log_schema) if not view.rolling)
    return side


def publish_owners(workspace, owners, day=0):
    rows = {"ad_id": list(owners), "advertiser": list(owners.values()), "_time": START + timedelta(days=day)}
    partitions.append(workspace.storage, partitions.side_table("ad"), pl.DataFrame(rows))
    return FeastStore(workspace.storage, workspace.config).publish()


def served_owners(workspace, ads, store=None):
    """As the service reads them: it raises rather than answer from a store that lacks what was published."""
    asked = [(side_view(workspace), list(ads))]
    (entries,) = read_published(
        store or FeastStore(workspace.storage, workspace.config), published(workspace.ledger), asked
    )
    return {ad: entry[1] for ad, entry in entries.items()}


def test_a_refresh_outlives_an_outage_and_refills_a_redis_that_came_back_behind(make_workspace, redis):
    workspace = make_workspace("demo", stores={"online": redis.address})
    (side,) = (view for view in views(workspace.config.log_schema) if not view.rolling)

    def deliver(ad, day):
        row = {"ad_id": ad, "advertiser": f"owner of {ad}", "_time": START + timedelta(days=day)}
        partitions.append(workspace.storage, partitions.side_table("ad"), pl.DataFrame([row]))

    def advertisers():
        return [
            entry[1]
            for entry in OnlineReader(workspace.storage, workspace.config).read(side, ["first", "second"])
        ]

    deliver("first", 0)
    before = FeastStore(workspace.storage, workspace.config).publish()
    redis.stop()
    snapshot = redis.snapshot.read_bytes()
    assert (
        FeastStore(workspace.storage, workspace.config).publish() == before
    )  # with nothing new, it needs no Redis
    deliver("second", 1)
    with pytest.raises(ClickgateError, match=r"stores\.online"):
        FeastStore(workspace.storage, workspace.config).publish()
    assert published(workspace.ledger) == before

    redis.start()
    FeastStore(workspace.storage, workspace.config).publish()
    redis.stop()
    redis.snapshot.write_bytes(snapshot)
    redis.start()
    assert advertisers() == ["owner of first", None]
    FeastStore(workspace.storage, workspace.config).publish()
    assert advertisers() == ["owner of first", "owner of second"]


@pytest.mark.parametrize(
    "address",
    ["localhost:6379", "redis://", "redis://host:port", "redis://host/zero", "redis://host?colour=red"],
)
def test_a_malformed_address_is_refused_with_the_form_to_use(make_workspace, address):
    with pytest.raises(InputError, match="redis://"):
        workspace = make_workspace("demo", stores={"online": address})
        RedisStore(workspace.ledger, workspace.config).feast_settings()


@pytest.mark.parametrize("how", [{"tls": True}, {"host": "::1"}], ids=["tls", "ipv6"])
def test_the_host_and_the_options_of_an_address_reach_both_clients(make_workspace, tmp_path, how):
    if "host" in how:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    server = servers.Redis(tmp_path, **how)
    workspace = make_workspace("demo", stores={"online": server.address})
    server.start()
    try:
        publish_owners(workspace, {"a": "owner"})
        assert served_owners(workspace, "a") == {"a": "owner"}
    finally:
        server.stop()


@pytest.mark.parametrize("first_is_recorded", [True, False], ids=["today's", "stored without an owner"])
def test_two_workspaces_of_one_name_keep_their_own_features_in_one_redis(
    make_workspace, redis, tmp_path, first_is_recorded
):
    stores = {"online": redis.address, "feast_registry": f"sqlite:///{tmp_path / 'shared.db'}"}
    first, second = (make_workspace(name="ctr", stores=stores) for _ in range(2))
    client, started_early = Redis.from_url(redis.address), FeastStore(second.storage, second.config)
    publish_owners(first, {"a": "first's", "b": "first's"})
    if not first_is_recorded:
        assert client.delete("clickgate:ctr:owner")
    started_early.latest(side_view(second), ["a"])
    publish_owners(second, {"a": "second's"})

    def require_their_own():
        assert served_owners(first, "ab") == {"a": "first's", "b": "first's"}
        assert served_owners(second, "ab", started_early) == {"a": "second's", "b": None}
        assert open_store(first.storage, first.config).project == "ctr"

    assert started_early.is_stale(published(second.ledger))
    started_early.reconnect()
    require_their_own()
    client.flushall()
    for workspace in (second, first):
        FeastStore(workspace.storage, workspace.config).publish()
    require_their_own()


def test_a_publisher_that_lost_its_lock_leaves_the_store_to_be_filled_again(
    make_workspace, redis, monkeypatch
):
    workspace = make_workspace(stores={"online": redis.address})
    publish_owners(workspace, {"a": "old"})
    from clickgate.feature_repo import online_writer  # only once Feast has been imported

    def write_late(*arguments, write=online_writer.write):
        shutil.rmtree(workspace.root / "state" / "locks")
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(ClickgateError, match="lost its `features` lock"):
        patch.setattr(online_writer, "write", write_late)
        publish_owners(workspace, {"a": "new"}, day=1)
    assert FeastStore(workspace.storage, workspace.config).is_stale(published(workspace.ledger))
    FeastStore(workspace.storage, workspace.config).publish()
    assert served_owners(workspace, "a") == {"a": "new"}


def test_a_snapshot_from_the_middle_of_a_publishing_does_not_pass_for_its_end(
    make_workspace, redis, monkeypatch
):
    """A burst of writes is what makes Redis take a snapshot, so a crash may well bring back such a one."""
    workspace, snapshots = make_workspace(stores={"online": redis.address}), []
    publish_owners(workspace, {"a": "old"})
    from clickgate.feature_repo import online_writer  # only once Feast has been imported

    def write_after_a_snapshot(*arguments, write=online_writer.write):
        Redis.from_url(redis.address).save()
        snapshots.append(redis.snapshot.read_bytes())
        write(*arguments)

    monkeypatch.setattr(online_writer, "write", write_after_a_snapshot)
    state = publish_owners(workspace, {"a": "new"}, day=1)
    redis.stop()
    redis.snapshot.write_bytes(snapshots[0])
    redis.start()
    assert FeastStore(workspace.storage, workspace.config).is_stale(state)
    FeastStore(workspace.storage, workspace.config).publish()
    assert served_owners(workspace, "a") == {"a": "new"}


def test_purging_takes_deleted_keys_out_of_the_snapshot_and_the_append_only_file(make_workspace, redis):
    workspace = make_workspace(stores={"online": redis.address})
    client, store = Redis.from_url(redis.address), RedisStore(workspace.ledger, workspace.config)

    def files_with_the_key():
        files = (path for path in redis.snapshot.parent.rglob("*") if path.is_file())
        return {path.suffix for path in files if b"a person" in path.read_bytes()}

    client.config_set("appendonly", "yes")
    store.purge()
    client.set("a person", 1)
    client.save()
    client.delete("a person")
    assert files_with_the_key() == {".rdb", ".aof"}
    store.purge()
    assert files_with_the_key() == set()
    client.execute_command("ACL SETUSER default -@admin")
    store.purge()  # as on a managed server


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
            partitions.append(workspace.storage, partitions.side_table("ad"), rows)
        store = FeastStore(workspace.storage, workspace.config)
        assert not store.is_stale(store.publish())
        assert [entry[1] for entry in store.latest(side, ads)] == ads
        with workspace.ledger.transaction() as connection:
            partitions.remove(connection, [partitions.last(workspace.ledger, partitions.side_table("ad"))])
        store.publish()
        assert [entry[1] for entry in store.latest(side, ads)] == [ads[0], *[None] * 49]


def test_any_emptied_shard_is_noticed_and_filled_again_and_moved_slots_need_no_filling(
    make_workspace, tmp_path
):
    owners = {f"ad {number}": f"owner {number}" for number in range(300)}
    with servers.redis_cluster(tmp_path) as address:
        workspace = make_workspace(stores={"online": f"{address}?cluster=true"})
        state, store, cluster = (
            publish_owners(workspace, owners),
            FeastStore(workspace.storage, workspace.config),
            RedisCluster.from_url(address),
        )
        shards = [cluster.get_redis_connection(node) for node in cluster.get_primaries()]
        for shard in shards:
            shard.flushall()
            with pytest.raises(ClickgateError, match="does not hold what was published"):
                served_owners(workspace, owners, store)
            assert store.publish() == state
            assert served_owners(workspace, owners, store) == owners

        source, target = (shard.execute_command("CLUSTER MYID").decode() for shard in shards[:2])
        moving = f"--cluster-from {source} --cluster-to {target} --cluster-slots 5 --cluster-yes"
        reshard = ["redis-cli", "--cluster", "reshard", address.removeprefix("redis://"), *moving.split()]
        subprocess.run(reshard, check=True, capture_output=True)
        time.sleep(1)
        assert served_owners(workspace, owners, store) == owners

        RedisStore(workspace.ledger, workspace.config).purge()
        assert len(list(tmp_path.glob("*.rdb"))) == 3
