"""The SQLite ledger is replaced under a running service: nothing acknowledged or served is lost."""

import shutil
import sqlite3
import time
from contextlib import closing

import httpx
import pytest

from clickgate.serving.worker import prediction_log
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.serving import rig


def copy_ledger(source, target):
    target.mkdir()
    with (
        closing(sqlite3.connect(source / "ledger.db")) as old,
        closing(sqlite3.connect(target / "ledger.db")) as new,
    ):
        old.backup(new)


@pytest.mark.integration
def test_feedback_is_stored_or_refused_and_every_prediction_is_logged_once(make_plain, tmp_path):
    root = make_plain().workspace.root
    ledger, served, acknowledged = root / "state" / "ledger", [], []

    def stored(kind):
        return sorted(rig.stored(Workspace.open(root), kind).to_dict(as_series=False).get("_id", []))

    def visit():
        ids = (
            client.post("/predict", json={"rows": [{"price": 1}]}).raise_for_status().json()["impression_ids"]
        )
        reply = client.post("/feedback", json={"clicked": ids})
        served.extend(ids)
        acknowledged.extend(ids * reply.is_success)
        return reply.status_code

    def wait_for_the_log():
        rig.eventually(lambda: stored(partitions.PREDICTIONS) == sorted(served), 30)

    copy_ledger(ledger, tmp_path / "older")
    workspace = Workspace.open(root)
    rig.deploy(workspace, frozen=True)
    with (
        rig.running(workspace.storage, workspace.config.serving) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        assert visit() == 200
        wait_for_the_log()
        copy_ledger(ledger, tmp_path / "current")
        ledger.rename(tmp_path / "first")
        (tmp_path / "current").rename(ledger)
        assert visit() == 200
        wait_for_the_log()
        assert stored(partitions.FEEDBACK) == sorted(acknowledged)

        ledger.rename(tmp_path / "away")
        assert visit() == 503
        shutil.rmtree(ledger, ignore_errors=True)
        (tmp_path / "older").rename(ledger)
        assert visit() == 503
        time.sleep(2 * prediction_log.FLUSH_SECONDS)  # so that the log meets the wrong ledger too

        shutil.rmtree(ledger)
        (tmp_path / "away").rename(ledger)
        assert visit() == 200
    assert stored(partitions.PREDICTIONS) == sorted(served)
    assert stored(partitions.FEEDBACK) == sorted(acknowledged)
