"""A lock lasts as long as its holder works, and a holder that has lost it stops."""

import shutil
import threading
import time

import pytest
import sqlalchemy as sa

from clickgate.config.split import Split
from clickgate.errors import ClickgateError
from clickgate.storage import disposal
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace
from tests.stores import servers


def require_that_it_stops(workspace, lose_the_lock):
    workspace.files.write("litter", b"")
    disposal.expect(workspace, ["litter"], disposal.UNFINISHED)
    with pytest.raises(ClickgateError, match="lost its `train` lock"), workspace.ledger.lock("train"):
        lose_the_lock()
        with pytest.raises(ClickgateError, match="lost"), workspace.ledger.transaction() as connection:
            put_record(connection, "key", Split())
        with pytest.raises(ClickgateError, match="lost"):
            disposal.delete_due(workspace)
    assert workspace.ledger.record("key", Split) is None
    assert workspace.files.exists("litter")
    with workspace.ledger.lock("train"):
        assert disposal.delete_due(workspace) == 1


def test_a_holder_whose_lock_file_was_deleted_neither_commits_nor_deletes(make_workspace):
    workspace = make_workspace()
    require_that_it_stops(workspace, lambda: shutil.rmtree(workspace.root / "state" / "locks"))


@pytest.fixture(scope="module")
def on_postgresql(make_workspace):
    """A server that ends whatever is idle for half a second."""
    with servers.postgres("clickgate") as addresses:
        engine = sa.create_engine(addresses["clickgate"], poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        workspace = make_workspace(stores={"ledger": addresses["clickgate"]})
        assert workspace.ledger.file is None
        with engine.connect() as connection:
            for setting in ("idle_in_transaction_session_timeout", "lock_timeout"):
                connection.exec_driver_sql(f"ALTER DATABASE clickgate SET {setting} = 500")
        yield workspace.root, engine


@pytest.mark.integration
def test_a_postgresql_lock_outlasts_the_servers_timeouts(on_postgresql):
    root, order = on_postgresql[0], []

    def second():
        with Workspace.open(root).ledger.lock("train"):
            order.append("second")

    waiting = threading.Thread(target=second)
    with Workspace.open(root).ledger.lock("train"):
        waiting.start()
        time.sleep(2)
        order.append("first")
    waiting.join()
    assert order == ["first", "second"]


@pytest.mark.integration
def test_a_holder_whose_postgresql_session_was_ended_neither_commits_nor_deletes(on_postgresql):
    root, engine = on_postgresql

    def end_the_session():
        with engine.connect() as connection:
            holders = "FROM pg_locks WHERE locktype = 'advisory'"
            connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid) {holders}")
            while connection.exec_driver_sql(f"SELECT count(*) {holders}").scalar():
                time.sleep(0.01)

    require_that_it_stops(Workspace.open(root), end_the_session)
