"""Feature tables follow the stored rows, and a change costs only what it touches."""

import copy
import random
import shutil
from datetime import timedelta
from unittest import mock

import polars as pl
import pytest

from clickgate.feature_repo import online_writer
from clickgate.feature_repo.access import open_store
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces, rolling_table
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.stored import fields
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.features.world import DAY, HOUR, WINDOW, World

pytestmark = pytest.mark.integration

ADS = [f"ad-{number}" for number in range(12)]


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with mock.patch.object(pieces, "PIECE_ROWS", 20), mock.patch.object(rolling_table, "_ROWS_AT_ONCE", 100):
        yield


@pytest.fixture
def world(make_workspace):
    return World(make_workspace)


@pytest.fixture(scope="module")
def ten_days(make_workspace):
    """A partition for each half day, and two ads in each hour."""
    world = World(make_workspace)
    for half_day in range(20):
        hours = range(half_day * 12, half_day * 12 + 12)
        world.workspace.storage.set_clock(START + hours.stop * HOUR)
        world.log(*((ADS[(hour + n) % 12], START + hour * HOUR, hour % 2) for hour in hours for n in (0, 1)))
    world.publish(START + 10 * DAY + 2 * HOUR)
    return world


@pytest.fixture
def aged(ten_days, tmp_path):
    world = copy.copy(ten_days)
    root = shutil.copytree(ten_days.workspace.root, tmp_path / "aged")
    world.workspace = Workspace.of(root, ten_days.workspace.config)
    return world


@pytest.fixture
def written_online(monkeypatch):
    keys, write = [], online_writer._write_rows
    monkeypatch.setattr(online_writer, "_write_rows", lambda *a: keys.extend(a[3][:, 0]) or write(*a))
    return keys


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(0, marks=pytest.mark.integration),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12)),
    ],
)
def test_after_any_deliveries_and_removals_both_stores_equal_a_plain_reference(world, seed):
    chance, now = random.Random(seed), START + 5 * DAY
    world.workspace.storage.set_clock(now)
    removable = []
    for _ in range(20):
        now += timedelta(minutes=chance.randrange(200))
        world.workspace.storage.set_clock(now)
        world.log((None, now, 0))
        for action in chance.choices(["log", "late", "snapshot", "backfill", "remove"], k=2):
            ads, back = chance.sample(ADS, 6), chance.choice([3, 10, 100]) if action == "late" else 1
            if action in ("log", "late"):
                rows = [(ad, now - chance.random() * back * HOUR, chance.randrange(2)) for ad in ads]
                removable.append(world.log(*rows))
            elif action in ("snapshot", "backfill"):
                time = now if action == "snapshot" else now + chance.randrange(-9, 3) * HOUR
                removable.append(world.side(*((ad, time, chance.choice("ab")) for ad in ads)))
            elif removable:
                world.remove(removable.pop(chance.randrange(len(removable))))
        world.publish()

        expected = world.plain_counts()
        assert world.table(world.counts_view) == expected
        fresh = {row[0]: row[2] for row in expected if now - WINDOW - HOUR < row[1] <= now}
        if expected:
            assert world.online(world.counts_view, ADS) == fresh
        if world.plain_brands(now + DAY):
            assert world.online(world.side_view, ADS) == world.plain_brands(now)
        for time in (now - 8 * HOUR, now - 2 * HOUR):
            standing = {ad: brand for ad, stamp, brand in world.table(world.side_view) if stamp <= time}
            assert standing == world.plain_brands(time)


def test_one_more_delivery_reads_no_other_log_and_writes_only_the_newest_files(
    aged, monkeypatch, written_online
):
    before, read, scan = aged.contents(aged.counts_view), set(), partitions.scan
    for module in (partitions, fields):
        monkeypatch.setattr(module, "scan", lambda *given: read.add(given[1].number) or scan(*given))
    new = aged.log(("ad-3", START + 10 * DAY + 2 * HOUR, 1))
    aged.publish(START + 10 * DAY + 4 * HOUR)

    assert read == {new.number}
    assert len(set(aged.contents(aged.counts_view).paths) - set(before.paths)) == 2
    assert written_online == ["ad-3"]


def test_a_very_old_row_among_new_ones_leaves_the_files_between_them_alone(aged, written_online):
    before = aged.contents(aged.counts_view).rows
    aged.log(("ad-5", START - 20_000 * DAY, 1), ("ad-5", START + 10 * DAY + HOUR, 1))
    aged.publish()

    assert len(before) > 20
    assert set(before[1:-1]) <= set(aged.contents(aged.counts_view).rows)
    assert aged.table(aged.counts_view) == aged.plain_counts()
    assert written_online == []


def test_small_files_are_merged_and_replaced_ones_are_deleted(world):
    for hour in range(10):
        world.log(("a", START + hour * HOUR, 1))
        state = world.publish(START + hour * HOUR)
    files, table = world.workspace.files, state.tables[world.counts_view.name]
    assert set(files.find("features")) == contents.paths_of(files, table)
    assert len(files.find("features")) == 3  # the rows, the steps, and the list of them


def test_counts_that_no_stored_row_can_read_are_trimmed_and_a_join_says_so(aged):
    workspace, before = aged.workspace, aged.table(aged.counts_view)
    with workspace.ledger.transaction() as connection:
        partitions.forget(connection, partitions.stored(workspace.ledger, partitions.LOG)[:10], "retention")
    aged.publish()

    assert aged.table(aged.counts_view) == [row for row in before if row[1] + WINDOW > START + 5 * DAY]
    assert aged.contents(aged.counts_view).steps[0].first == aged.contents(aged.counts_view).rows[0].first
    for day, warned in ((5, False), (4, True)):
        asked = pl.DataFrame({"ad_id": ["ad-10"], "_time": [START + day * DAY]})
        warnings = []
        store = FeastStore(workspace.storage, workspace.config, warn=warnings.append)
        for _ in range(2):
            assert store.join(asked, workspace.config.log_schema)["ad_clicks"].is_null().all() == warned
        assert ["retention.logs" in warning for warning in warnings] == [True] * warned


def test_a_snapshot_that_repeats_the_last_adds_only_what_changed(world, written_online):
    world.side(*((ad, START, "old") for ad in ADS))
    world.publish()
    written_online.clear()
    world.side(*((ad, START + DAY, "new" if ad == "ad-1" else "old") for ad in ADS))
    world.publish(START + DAY)
    assert len(world.table(world.side_view)) == len(ADS) + 1
    assert written_online == ["ad-1"]

    world.side(("ad-2", START + HOUR, "for a while"))
    world.publish()
    assert world.online(world.side_view, ["ad-2"]) == {"ad-2": "old"}


@pytest.mark.parametrize("fault", ["lost", "damaged"])
def test_a_table_with_a_bad_file_is_computed_again(aged, fault):
    workspace, before = aged.workspace, aged.table(aged.counts_view)
    path = workspace.files.local(aged.contents(aged.counts_view).rows[0].path)
    path.unlink() if fault == "lost" else path.write_bytes(path.read_bytes()[:100])

    asked = pl.DataFrame({"ad_id": ["ad-1"], "_time": [START + 3 * HOUR]})
    assert (
        FeastStore(workspace.storage, workspace.config)
        .join(asked, workspace.config.log_schema)["ad_impressions"]
        .item()
        == 2
    )
    assert aged.table(aged.counts_view) == before


def test_a_join_whose_files_are_replaced_meanwhile_reads_the_new_ones(world, monkeypatch):
    world.log(("a", START, 1))
    outdated = world.publish(START + 2 * HOUR)
    world.log(("a", START, 1))
    world.publish()
    states = iter([outdated, published(world.workspace.ledger)])
    monkeypatch.setattr("clickgate.feature_repo.store.published", lambda _: next(states))
    store, schema = (
        FeastStore(world.workspace.storage, world.workspace.config, publishes=False),
        world.workspace.config.log_schema,
    )
    assert store.join(pl.DataFrame({"ad_id": ["a"]}), schema)["ad_clicks"].item() == 2


def test_removing_every_row_empties_the_table_and_a_changed_window_retires_it(world):
    world.side(("a", START, "brand"))
    wrong = world.log(("a", START, 1))
    world.publish(START + 2 * HOUR)
    world.remove(wrong)
    joined = FeastStore(world.workspace.storage, world.workspace.config).join(
        pl.DataFrame({"ad_id": ["a"]}), world.workspace.config.log_schema
    )
    assert joined.select("brand", "ad_clicks").row(0) == ("brand", None)

    world.log(("b", START, 1))
    world.publish()
    assert world.online(world.counts_view, "ab") == {"b": 1}

    world.change(entities={})
    world.change(entities={"ad": {"key": "ad_id", "counts": {"window": "3h"}}})
    (name,) = world.publish().tables
    assert [
        view.name for view in open_store(world.workspace.storage, world.workspace.config).list_feature_views()
    ] == [name]
    assert {path.split("/")[1] for path in world.workspace.files.find("features")} == {name}
    assert published(world.workspace.ledger).tables[name].has_rows
