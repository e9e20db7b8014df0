"""A click enters `recent` at once, and training sees just what serving saw."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from clickgate.config.schema import ID, TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.labels.closing import label_due, merge_traffic
from clickgate.labels.served.traffic import traffic_lock
from clickgate.storage import partitions
from clickgate.training.data.split import rows_between
from clickgate.workflows.erasing import erase
from clickgate.workflows.following.jobs import Jobs
from clickgate.workflows.ingesting import ingest
from tests.serving import rig

pytestmark = pytest.mark.integration
NOW, SECOND, HOUR = START + timedelta(days=2, minutes=10), timedelta(seconds=1), timedelta(hours=1)


@pytest.fixture
def workspace(make_workspace, without_checks):
    recent = {"user": {"recent": {"of": "ad_id"}}}
    workspace = make_workspace(clock="simulated", entities=recent)
    workspace.storage.set_clock(NOW)
    return rig.with_features(workspace).workspace


class Service:
    def __init__(self, workspace, client):
        self.workspace, self.client, self.ids = workspace, client, []

    def show(self, time, ad, *, clicked=False):
        self.workspace.storage.set_clock(time)
        reply = self.client.post("/predict", json={"rows": [{"user_id": "ann", "ad_id": ad}]}).json()
        self.ids += (ids := reply["impression_ids"])
        self.client.post("/feedback", json={"shown": ids, "clicked": ids * clicked}).raise_for_status()
        rig.eventually(lambda: ids[0] in rig.stored(self.workspace).get_column(ID, default=[]))
        return rig.stored(self.workspace).filter(pl.col(ID) == ids[0]).row(0, named=True)


def for_training(workspace, ids, *, as_served=True):
    storage, config = workspace.storage, workspace.config
    stored, schema = partitions.stored(workspace.ledger, partitions.LOG), config.log_schema
    rows = rows_between(storage, config, stored, schema, NOW, NOW + 99 * HOUR, as_served=as_served)
    return FeastStore(storage, config).join(rows, schema).filter(pl.col(ID).is_in(ids)).sort(TIME)


def close_windows(workspace, time):
    workspace.storage.set_clock(time)
    label_due(workspace.storage, workspace.config, time)


def test_a_click_counts_at_once_and_only_once_and_the_join_agrees_with_what_was_served(workspace):
    with rig.serving(workspace) as client:
        service, jobs = Service(workspace, client), Jobs()
        served = [service.show(NOW, "ad-1", clicked=True), service.show(NOW + SECOND, "ad-2")]
        for seconds, ad in ((5, "ad-3"), (15, "ad-4")):
            workspace.storage.set_clock(NOW + seconds * SECOND)
            jobs.publish_clicks(workspace)
            workspace.storage.set_clock(NOW + (seconds + 2) * SECOND)
            jobs.publish_clicks(workspace)
            client.server.follower.poll()
            served.append(service.show(NOW + (seconds + 3) * SECOND, ad, clicked=ad == "ad-3"))
        close_windows(workspace, NOW + 3 * HOUR)
        FeastStore(workspace.storage, workspace.config).publish()
        client.server.follower.poll()
        served.append(service.show(NOW + 3 * HOUR, "ad-5"))
    close_windows(workspace, NOW + 6 * HOUR)
    expected = [[], [], ["ad-1"], ["ad-1", "ad-3"], ["ad-1", "ad-3"]]
    assert [row["user_recent"] or [] for row in served] == expected
    for as_served in (True, False):
        rows = for_training(workspace, service.ids, as_served=as_served)
        assert [one or [] for one in rows["user_recent"].to_list()] == expected


def test_clicks_are_published_while_their_small_files_are_merged(workspace):
    stopping = threading.Event()

    def keep_merging():
        while not stopping.is_set():
            with traffic_lock(workspace.storage):
                merge_traffic(workspace.storage, workspace.config)

    with rig.serving(workspace) as client, ThreadPoolExecutor() as pool:
        jobs, merging = Jobs(), pool.submit(keep_merging)
        try:
            for number in range(6):
                workspace.storage.set_clock(NOW + number * 5 * SECOND)
                [shown] = client.post(
                    "/predict", json={"rows": [{"user_id": "ann", "ad_id": "ad-1"}]}
                ).json()["impression_ids"]
                client.post("/feedback", json={"clicked": [shown]}).raise_for_status()
                workspace.storage.set_clock(NOW + (number * 5 + 2) * SECOND)
                jobs.publish_clicks(workspace)
        finally:
            stopping.set()
    merging.result()
    workspace.storage.set_clock(NOW + 60 * SECOND)
    Jobs().publish_clicks(workspace)
    assert rig.stored(workspace, partitions.LIVE_CLICKS).filter(user_id="ann").height == 6


def test_an_erased_user_leaves_the_live_clicks(workspace):
    with rig.serving(workspace) as client:
        Service(workspace, client).show(NOW, "ad-1", clicked=True)
    workspace.storage.set_clock(NOW + 5 * SECOND)
    Jobs().publish_clicks(workspace)
    assert "ann" in rig.stored(workspace, partitions.LIVE_CLICKS)["user_id"]
    erase(workspace, "user_id", "ann", reason="asked")
    Jobs().publish_clicks(workspace)
    assert "ann" not in rig.stored(workspace, partitions.LIVE_CLICKS)["user_id"]


def test_rows_that_come_six_hours_late_do_not_change_what_a_served_row_shows(workspace, tmp_path):
    with rig.serving(workspace) as client:
        service = Service(workspace, client)
        served = service.show(NOW, "ad-1")
    close_windows(workspace, NOW + 4 * HOUR)
    late = Simulator().impressions(NOW - 3 * HOUR, HOUR, 500).drop(TRUE_PROBABILITY)
    late.write_parquet(tmp_path / "late.parquet")
    ingest(workspace, tmp_path / "late.parquet")
    kept, joined = (for_training(workspace, service.ids, as_served=one) for one in (True, False))
    assert kept["ad_impressions"].item() == served["ad_impressions"] < joined["ad_impressions"].item()
