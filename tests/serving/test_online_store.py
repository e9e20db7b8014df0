"""A running service notices when the online store is wrong, and keeps an old log's counts."""

import logging
import shutil
from datetime import timedelta

import polars as pl
import pytest

from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY
from clickgate.ingestion.storing import store_rows
from clickgate.serving.lookup import publisher
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.serving.test_features import assert_same_features, served
from tests.simulated import as_stored

ROWS = [{"ad_id": f"ad-{number}"} for number in range(8)]


def store_at(root):
    """The store as clickgate.yaml names it now."""
    workspace = Workspace.open(root)
    return FeastStore(workspace.storage, workspace.config)


@pytest.fixture
def publishing(monkeypatch):
    """Publishes in this process in place of the service's child, and only while it holds something."""
    allowed = []

    def publish(self):
        if allowed:
            store_at(self._storage.root).publish()

    monkeypatch.setattr(publisher.Publisher, "_publish", publish)
    monkeypatch.setattr(publisher, "CHECK_SECONDS", 0.05)
    return allowed


def assert_served_as_joined(client, world, rows):
    found = rig.eventually(lambda: not (logged := served(client, rows))["_degraded"].any() and [logged])[0]
    asked = found["ad_id", "user_id", "_time"] if "time" in rows[0] else found["ad_id", "user_id"]
    assert_same_features(
        found,
        store_at(world.workspace.root).join(asked, world.schema),
        world.schema,
    )
    return found


@pytest.mark.integration
def test_replies_are_degraded_until_the_service_has_put_the_features_right(make_featured, publishing):
    world = make_featured(START + timedelta(days=2, hours=2))
    workspace, settings = world.workspace, world.workspace.root / "clickgate.yaml"

    def rename_and_ingest():
        settings.write_text(settings.read_text().replace("name: demo", "name: other"))
        partitions.append(
            workspace.storage, partitions.LOG, partitions.scan(workspace.storage, log).collect().tail(50)
        )
        store_at(workspace.root).publish()

    def remove_and_die():
        with workspace.ledger.transaction() as connection:
            partitions.remove(connection, [log])

    log = partitions.last(workspace.ledger, partitions.LOG)
    with rig.serving(workspace) as client:
        assert_served_as_joined(client, world, ROWS[:1])
        for rows, fault in (
            (ROWS[1:4], lambda: shutil.rmtree(workspace.storage.state("feast"))),
            (ROWS, remove_and_die),
        ):
            if fault is remove_and_die:
                rename_and_ingest()
                assert_served_as_joined(client, world, ROWS)
            publishing.clear()
            fault()
            rig.eventually(lambda rows=rows: served(client, rows)["_degraded"].all())
            publishing.append(True)
            assert assert_served_as_joined(client, world, rows)["ad_impressions"].count()


@pytest.mark.integration
def test_a_service_that_starts_without_its_online_store_fills_it_first(make_featured, monkeypatch):
    monkeypatch.setattr(publisher, "START_SECONDS", 300)
    world = make_featured(START + timedelta(days=2, hours=2))
    shutil.rmtree(world.workspace.storage.state("feast"))
    with rig.serving(world.workspace) as client:
        found = served(client, ROWS)
    assert not found["_degraded"].any()
    assert found["ad_impressions"].count() == len(ROWS)


def test_a_row_from_before_its_counts_left_the_online_store_still_gets_them(make_featured):
    world = make_featured(START + timedelta(days=2, hours=2))
    world.workspace.storage.set_clock(START + timedelta(days=9))
    FeastStore(world.workspace.storage, world.workspace.config).publish()
    earlier = [row | {"time": (START + timedelta(days=3)).isoformat()} for row in ROWS]
    with rig.serving(world.workspace) as client:
        assert assert_served_as_joined(client, world, earlier)["ad_impressions"].count() == len(ROWS)


@pytest.mark.integration
def test_served_traffic_expires_an_old_logs_counts_only_once_it_has_filled_a_window(
    make_featured, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("clickgate"), "propagate", True)  # A command switches it off.
    caplog.set_level("INFO", "clickgate")
    world = make_featured(START + timedelta(days=365))
    workspace = world.workspace

    def monitor_stores(rows, day, days):
        workspace.storage.set_clock(START + timedelta(days=day + days, hours=2))
        traffic = as_stored(rig.raw_rows(rows, day=day, days=days), world.schema).drop(TRUE_PROBABILITY)
        store_rows(
            workspace.storage,
            workspace.config,
            [traffic.with_columns(pl.col("_id") + f"-{day}")],
            f"served-{day}",
        )
        FeastStore(workspace.storage, workspace.config).publish()

    with rig.serving(workspace) as client:
        before = served(client, ROWS)
        assert before["ad_impressions"].count() == len(ROWS)
        monitor_stores(300, 365, 1)
        assert_same_features(assert_served_as_joined(client, world, ROWS), before, world.schema)

        timed = [row | {"time": workspace.now().isoformat()} for row in ROWS]
        recent = assert_served_as_joined(client, world, timed)
        assert recent["ad_impressions"].count()
        assert not recent["ad_impressions"].equals(before["ad_impressions"])
        assert "follow the clock" not in caplog.text

        monitor_stores(600, 366, 2)
        assert "follow the clock" in caplog.text
        assert not any(table.paused_at for table in published(workspace.ledger).tables.values())
        assert assert_served_as_joined(client, world, ROWS)["ad_impressions"].count()
