"""A lock lasts as long as its holder works and no longer, and a holder that has lost it stops."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from clickgate.config.split import Split
from clickgate.errors import ClickgateError
from clickgate.storage import disposal, locks, records, tables
from clickgate.workflows.workspace import Workspace
from tests.serving.rig import eventually
from tests.stores import servers

HOLDER = """
import sys
from clickgate.config.split import Split
from clickgate.storage import locks, pairing
from clickgate.storage import records
from clickgate.workflows.workspace import Workspace

root, where, locks.SILENCE_SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3])
ledger = Workspace.open(root).ledger

def pause(here):
    if here == where:
        print("holding", flush=True)
        sys.stdin.readline()

def statements():
    yield [1]
    pause("statement")

def confirm(*arguments, confirm=pairing.confirm):
    pairing.confirm = confirm
    pause("marking")
    confirm(*arguments)

pairing.confirm = confirm
with ledger.lock("train"):
    pause("lock")
with ledger.transaction() as connection:
    records.put(connection, f"holder in {where}", Split())
    pause("transaction")
    if where == "statement":
        connection.connection.cursor().executemany("SELECT %s", statements())
"""


@contextmanager
def holder(root, where):
    """Another process, which has paused `where` and goes on when its input is closed."""
    command = [sys.executable, "-c", HOLDER, root, where, str(locks.SILENCE_SECONDS)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "holding\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def write(root, key):
    """Take both locks that a holder may have."""
    ledger = Workspace.open(root).ledger
    with ledger.lock("train"), ledger.transaction() as connection:
        records.put(connection, key, Split())


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "SILENCE_SECONDS", 3)


def require_that_it_stops(workspace, lose_the_lock):
    workspace.files.write("litter", b"")
    disposal.expect(workspace.ledger, ["litter"], disposal.UNFINISHED)
    with pytest.raises(ClickgateError, match="lost its `train` lock"), workspace.ledger.lock("train"):
        lose_the_lock()
        with pytest.raises(ClickgateError, match="lost"), workspace.ledger.transaction() as connection:
            records.put(connection, "key", Split())
        with pytest.raises(ClickgateError, match="lost"):
            disposal.delete_due(workspace.storage)
    assert workspace.ledger.record("key", Split) is None
    assert workspace.files.exists("litter")
    with workspace.ledger.lock("train"):
        assert disposal.delete_due(workspace.storage) == 1


def test_a_holder_whose_lock_file_was_deleted_neither_commits_nor_deletes(make_workspace):
    workspace = make_workspace()
    require_that_it_stops(workspace, lambda: shutil.rmtree(workspace.root / "state" / "locks"))


def require_that_it_is_waited_for(root, where, capsys):
    with holder(root, where) as process:
        waiting = threading.Thread(target=write, args=(root, f"after {where}"))
        waiting.start()
        waiting.join(2 * locks.SILENCE_SECONDS)
        assert waiting.is_alive()
        assert (process.communicate()[1], process.returncode) == ("", 0)
        waiting.join()
    assert Workspace.open(root).ledger.record(f"after {where}", Split)
    assert capsys.readouterr().err.count(f"held by clickgate process {process.pid} on") == 1


@pytest.mark.integration
def test_a_working_holder_of_a_lock_file_is_named_and_waited_for(make_workspace, impatient, capsys):
    require_that_it_is_waited_for(make_workspace().root, "lock", capsys)


@pytest.mark.integration
@pytest.mark.parametrize("where", ["lock", "transaction"])
def test_a_frozen_holder_of_an_embedded_ledger_is_named_and_given_up_on(make_workspace, impatient, where):
    root = make_workspace().root
    with holder(root, where) as process:
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(
            ClickgateError, match=f"held by clickgate process {process.pid} on .*resume or end"
        ):
            write(root, "key")
    write(root, "key")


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


@pytest.mark.integration
@pytest.mark.parametrize("where", ["lock", "transaction"])
def test_a_working_postgresql_holder_is_named_and_waited_for(on_postgresql, impatient, capsys, where):
    require_that_it_is_waited_for(on_postgresql[0], where, capsys)


def require_that_it_is_cut_off(workspace, where, capsys):
    with workspace.ledger.transaction() as connection:
        connection.execute(tables.records.delete().where(tables.records.c.key.startswith("holder")))
    with holder(workspace.root, where) as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        write(workspace.root, "key")
        assert f"held by clickgate process {process.pid} on" in capsys.readouterr().err
        process.send_signal(signal.SIGCONT)
        complaint = process.communicate()[1]
    # Opened anew, the ledger compares itself with the store.
    is_kept = Workspace.open(workspace.root).ledger.record(f"holder in {where}", Split) is not None
    assert (process.returncode, is_kept) == ((0, True) if where == "marking" else (1, False))
    return complaint


@pytest.mark.integration
@pytest.mark.parametrize("where", ["lock", "transaction", "statement", "marking"])
def test_a_frozen_postgresql_holder_is_named_and_cut_off_and_harms_nothing_when_it_wakes(
    on_postgresql, impatient, capsys, where
):
    complaint = require_that_it_is_cut_off(Workspace.open(on_postgresql[0]), where, capsys)
    assert ("This command lost its" in complaint) == (where in ("lock", "transaction"))


@pytest.mark.integration
@pytest.mark.parametrize("where", ["lock", "transaction"])
def test_the_server_itself_frees_a_frozen_holders_lock(on_postgresql, impatient, where):
    """A waiter with another role could not."""
    root, engine = on_postgresql
    with holder(root, where) as process, engine.connect() as connection:
        held = sa.text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
        assert connection.scalar(held) == 1
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: connection.scalar(held) == 0, seconds=30)


@pytest.mark.slow
def test_by_default_a_frozen_holder_blocks_writes_for_about_a_minute(on_postgresql, capsys):
    started = time.monotonic()
    require_that_it_is_cut_off(Workspace.open(on_postgresql[0]), "transaction", capsys)
    assert 55 < time.monotonic() - started < 90
