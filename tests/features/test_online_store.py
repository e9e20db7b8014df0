"""An online store that is not what the ledger published is noticed and filled again. Old keys leave it."""

import logging
import shutil
import sqlite3
from contextlib import closing

import pytest

from clickgate.feature_repo import online_writer, publishing
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.ingestion.sources.simulator import START
from clickgate.workflows.workspace import Workspace
from tests.features.world import DAY, HOUR, World
from tests.stores.conftest import redis  # noqa: F401

pytestmark = pytest.mark.integration


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.integration)])
def world(request, make_workspace):
    stores = {"online": request.getfixturevalue("redis").address} if request.param == "redis" else {}
    world = World(make_workspace, stores=stores)
    world.side(("a", START, "brand"))
    world.log(("a", START, 1))
    world.publish(START + 2 * HOUR)
    return world


def client(world):
    from redis import Redis

    return Redis.from_url(world.workspace.config.stores.online)


def is_stale(world):
    return FeastStore(world.workspace.storage, world.workspace.config).is_stale(
        published(world.workspace.ledger)
    )


def assert_refilled(world, counts):
    assert is_stale(world)
    world.publish()
    assert not is_stale(world)
    assert world.online(world.counts_view, "abc") == counts
    assert world.online(world.side_view, "abc") == {"a": "brand"}


def back_up(world, target):
    """What docs/guides/upkeep.md says to back up."""
    shutil.copytree(world.workspace.root / "store", target / "store")
    (target / "state/ledger").mkdir(parents=True)
    shutil.copy(world.workspace.root / "state/clock", target / "state")
    with (
        closing(sqlite3.connect(world.workspace.root / "state/ledger/ledger.db")) as ledger,
        closing(sqlite3.connect(target / "state/ledger/ledger.db")) as copy,
    ):
        ledger.backup(copy)
    return Workspace.of(target, world.workspace.config)


def test_an_emptied_store_is_filled_again(world):
    if world.workspace.config.stores.online:
        client(world).flushall()
    else:
        shutil.rmtree(world.workspace.storage.state("feast"))
    assert_refilled(world, {"a": 1})


def test_an_edited_name_gets_a_store_of_its_own_and_the_old_name_is_not_trusted_later(world):
    name = world.workspace.config.name
    world.change(name="other")
    assert_refilled(world, {"a": 1})
    world.log(("b", START, 1))
    world.publish()
    world.change(name=name)
    assert_refilled(world, {"a": 1, "b": 1})


def test_a_store_that_is_ahead_of_a_restored_ledger_loses_the_later_keys(world, tmp_path):
    restored = back_up(world, tmp_path / "restored")
    world.log(("a", START, 1), ("b", START, 1))
    world.publish()
    shutil.copytree(world.workspace.storage.state("feast"), restored.root / "state/feast")
    world.workspace = restored
    assert_refilled(world, {"a": 1})


def test_a_moved_workspace_keeps_its_store_and_feast_reads_the_new_place(
    world, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("clickgate"), "propagate", True)  # A command switches it off.
    caplog.set_level("INFO", "clickgate")
    moved = shutil.copytree(world.workspace.root, tmp_path / "moved [1]")
    world.workspace = Workspace.of(moved, world.workspace.config)
    assert not is_stale(world)
    world.publish()
    assert "filling it again" not in caplog.text
    assert world.online(world.counts_view, "a") == {"a": 1}


@pytest.mark.parametrize("then", ["nothing", "a removal"])
def test_a_change_that_was_cut_off_is_finished_or_undone(world, monkeypatch, then):
    def die(*_):
        raise KeyboardInterrupt

    cut_off = world.log(("b", START, 1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing.records, "put", die)
        world.publish()
    assert world.online(world.counts_view, "b") == {"b": 1}
    if then == "a removal":
        world.remove(cut_off)
    world.publish()
    assert world.online(world.counts_view, "ab") == ({"a": 1} if then == "a removal" else {"a": 1, "b": 1})


def test_a_refill_that_was_cut_off_is_not_taken_for_whole(world, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    world.change(name="other")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(online_writer, "_write_rows", die)
        world.publish()
    assert_refilled(world, {"a": 1})


def test_expired_counts_leave_the_store_and_the_side_table_stays(world):
    world.log(("b", START, 1))
    world.publish()
    world.workspace.storage.set_clock(START + DAY)
    world.log(("c", START + DAY - 2 * HOUR, 1))
    world.publish()

    assert world.online(world.counts_view, "abc") == {"c": 1}
    assert world.online(world.side_view, "abc") == {"a": "brand"}
    if world.workspace.config.stores.online:
        assert client(world).dbsize() == 4  # a, c, the mark and the owner


def test_refilling_leaves_a_project_whose_name_ends_in_this_one_alone(make_workspace, redis):  # noqa: F811
    ours, theirs = (
        World(make_workspace, name=name, stores={"online": redis.address}) for name in ("ads", "my_ads")
    )
    for world in (theirs, ours):
        world.log(("a", START, 1))
        world.publish(START + 2 * HOUR)
    assert theirs.online(theirs.counts_view, "a") == {"a": 1}


def test_a_file_that_is_no_database_is_replaced_and_an_open_reader_follows(make_workspace):
    world = World(make_workspace)
    world.side(("a", START, "brand"))
    world.publish()
    store = FeastStore(world.workspace.storage, world.workspace.config)
    assert store.latest(world.side_view, ["a"])[0][1] == "brand"

    folder = world.workspace.storage.state("feast")
    for path in folder.glob("online.db*"):
        path.unlink()
    (folder / "online.db").write_text("not a database" * 100)
    world.log(("a", START, 1))
    world.workspace.storage.set_clock(START + 2 * HOUR)
    assert_refilled(world, {"a": 1})
    assert store.latest(world.counts_view, ["a"])[0][1] == 1
