"""How many PostgreSQL connections a process holds. A server allows 100 by default."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from clickgate.workflows import overview
from clickgate.workflows.workspace import Workspace
from tests.serving import rig

pytestmark = pytest.mark.integration


def test_a_serving_worker_and_any_number_of_page_views_share_one_connection(make_workspace, postgres):
    workspace = make_workspace(stores=dict.fromkeys(("ledger", "feast_registry"), postgres["clickgate"]))
    served = rig.with_features(workspace, rows=300)
    opened = []

    def note(connection, _):
        opened.append(connection)

    workspace.ledger.close()
    sa.event.listen(sa.Engine, "connect", note)
    try:
        with rig.serving(Workspace.open(workspace.root)) as client, ThreadPoolExecutor(4) as pages:
            views = pages.map(lambda _: overview.overview(Workspace.open(workspace.root)), range(24))
            rows = rig.as_json(served.raw.drop("clicked", "time", "true_probability", strict=False).head(5))
            assert client.post("/predict", json={"rows": rows}).status_code == 200
            assert len(list(views)) == 24
            rig.eventually(lambda: rig.stored(workspace).height == 5)
    finally:
        sa.event.remove(sa.Engine, "connect", note)
    assert len(opened) == 1


def test_a_process_that_waits_for_a_lock_holds_no_connection_between_its_attempts(make_workspace, postgres):
    ledger = make_workspace(stores={"ledger": postgres["clickgate"]}).ledger

    def wait():
        with ledger.lock("features"):
            pass

    waiters = [threading.Thread(target=wait) for _ in range(5)]
    count = sa.text("SELECT count(*) FROM pg_stat_activity WHERE datname = 'clickgate'")
    other = sa.create_engine(postgres["airflow"], poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with ledger.lock("features"), other.connect() as connection:
        for waiter in waiters:
            waiter.start()
        time.sleep(1)
        rig.eventually(lambda: connection.scalar(count) == 1, seconds=30)
    for waiter in waiters:
        waiter.join()
