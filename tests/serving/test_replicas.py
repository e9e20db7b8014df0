"""A view's replica follows each publish, and answers just as the online store would."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.config.schema import Field
from clickgate.errors import ClickgateError
from clickgate.feature_repo import marks, replicating
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.store import FeastStore
from clickgate.features import replica
from clickgate.features.published import published
from clickgate.features.replica import Replica
from clickgate.features.store import blank, read_published
from clickgate.features.views import View, views
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.storing import ingest, store_rows
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.serving.lookup.cache import Cache
from clickgate.storage import partitions
from clickgate.storage.files import Files
from clickgate.workflows import batches
from tests.serving import rig
from tests.serving.test_features import assert_same_features, served
from tests.simulated import as_stored

ROWS = [{"ad_id": f"ad-{n}", "user_id": f"user-{n}"} for n in (*range(60), "that is new")]


@pytest.fixture
def world(make_featured):
    return make_featured()


def store_of(workspace):
    return FeastStore(workspace.storage, workspace.config)


def publish(workspace):
    return store_of(workspace).publish()


def assert_replicas_equal_the_store(world):
    workspace = world.workspace
    for view in views(world.schema):
        keys = [row[view.keys[0]] for row in ROWS]
        held = Replica.open(workspace.files, published(workspace.ledger).replicas[view.name])
        assert repr(held.entries(keys)) == repr(store_of(workspace).latest(view, keys))


def assert_served_as_joined_without_the_store(client, world, rows, monkeypatch):
    client.server.features.follow()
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
        publish(workspace)
        after = assert_served_as_joined_without_the_store(client, world, ROWS, monkeypatch)
        assert after["advertiser"][-1] == new["advertiser"].item()


@pytest.mark.integration
def test_the_counts_that_traffic_makes_after_an_old_log_are_in_the_replica_too(world, monkeypatch):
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


def test_a_publish_reads_back_only_the_keys_that_it_changed_and_leaves_no_old_replica(world, monkeypatch):
    workspace, asked, read = world.workspace, [], OnlineReader.read
    monkeypatch.setattr(OnlineReader, "read", lambda *given: asked.extend(given[2]) or read(*given))
    moved = Simulator().ads().head(2).with_columns(advertiser=pl.lit("moved"), _time=pl.lit(START, TIME_TYPE))
    partitions.append(workspace.storage, partitions.side_table("ad"), moved)

    state = publish(workspace)
    assert publish(workspace) == state

    assert asked == moved["ad_id"].to_list()
    assert sorted(state.replicas.values()) == [
        p for p in workspace.files.find("features") if "/replica/" in p
    ]
    assert_replicas_equal_the_store(world)


@pytest.mark.integration
@pytest.mark.usefixtures("without_checks")
def test_the_keys_of_a_removed_batch_leave_the_replica(world):
    workspace, log = world.workspace, world.workspace.root / "more.csv"
    rig.raw_rows(300).with_columns(
        pl.col("impression_id") + "-more", ad_id=pl.lit(ROWS[-1]["ad_id"])
    ).write_csv(log)
    ingest(workspace.storage, workspace.config, [str(log)])
    publish(workspace)
    assert_replicas_equal_the_store(world)
    batches.remove(workspace, batches.batches(workspace)[0].id, reason="a test")
    assert_replicas_equal_the_store(world)


@pytest.mark.parametrize("obstacle", ["too many keys", "too many bytes", "a damaged file"])
def test_without_a_replica_the_store_answers(world, monkeypatch, obstacle):
    workspace, side = world.workspace, next(view for view in views(world.schema) if not view.rolling)
    path = published(workspace.ledger).replicas[side.name]
    if obstacle == "too many keys":
        publish(workspace.with_config(override(workspace.config, {"serving": {"preload_entries": 5}})))
    elif obstacle == "too many bytes":
        monkeypatch.setattr(replicating, "MOST_BYTES", 1_000)
        workspace.files.remove(path)
        publish(workspace)
    else:
        workspace.files.write(path, workspace.files.read(path)[:-1])

    with rig.serving(workspace) as client:
        found = served(client, ROWS)
        assert isinstance(client.server.features._online.held[side.name], Cache)

    assert_same_features(
        found, store_of(workspace).join(found["ad_id", "user_id"], world.schema), world.schema
    )
    assert not found["_degraded"].any()
    monkeypatch.undo()
    assert workspace.files.exists(publish(workspace).replicas[side.name])
    assert_replicas_equal_the_store(world)


def test_a_store_that_is_emptied_while_it_is_read_back_gives_no_replica(world, monkeypatch):
    workspace, read = world.workspace, OnlineReader.read
    for path in published(workspace.ledger).replicas.values():
        workspace.files.remove(path)
    monkeypatch.setattr(
        OnlineReader, "read", lambda *given: marks.write(workspace.storage, workspace.config) or read(*given)
    )
    assert not publish(workspace).replicas


def test_a_read_that_began_before_a_refill_had_ended_is_refused(world, monkeypatch):
    workspace, state = world.workspace, published(world.workspace.ledger)

    def missed_and_then_filled(_, view, keys):
        marks.write(workspace.storage, workspace.config, state)
        return [blank(view) for _ in keys]

    marks.write(workspace.storage, workspace.config)
    monkeypatch.setattr(OnlineReader, "read", missed_and_then_filled)
    with pytest.raises(ClickgateError, match="being filled again"):
        read_published(store_of(workspace), state, [(views(world.schema)[0], ["ad-0"])])


def test_every_kind_of_cell_comes_back_and_rows_that_share_a_large_entry_share_its_lists(tmp_path):
    kinds = ["numeric", "categorical", "multi", "vector"] * 5
    view, files = (
        View("ad", ("ad",), tuple(Field(str(n), kind) for n, kind in enumerate(kinds))),
        Files(".", tmp_path),
    )
    entries = {
        f"é{n}" * n: (float(n), *[n / 7, "ü" * n, ["a", str(n)], [0.1] * 20 * n] * 4, *[None] * 4)
        for n in range(1, 99)
    }
    held = Replica.open(files, replica.save(files, view, [replica.rows_of(entries)]))

    *found, unknown, missing = held.entries([*entries, "other", None])

    assert found == list(entries.values())
    assert repr(unknown) == repr(missing) == repr(blank(view))
    cells = held.cells(["é98" * 98] * 1_000)
    assert cells == [*entries["é98" * 98]] * 1_000 and cells[4] is cells[4 + 21]
