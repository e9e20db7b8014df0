"""A PostgreSQL ledger's connections and locks.

A process keeps one connection, however many threads it has and however often it opens the workspace. Each
named lock takes another for as long as it is held. The server ends the session of a holder that falls silent,
which frees its lock and undoes its transaction. Waiters poll, so a frozen one has no place in a queue.
"""

import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from clickgate.storage import locks

_TURN = "transaction"
_SHARING_SECONDS = 5
"""A thread waits this long for the process's connection, and then opens one of its own."""
_TURN_PAUSE_SECONDS, _LOCK_PAUSE_SECONDS = 0.1, 1.0
_NOTICE_A_LOST_SERVER = {
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
"""libpq's options. By default it would wait two hours."""

_TAKE_TURN = sa.text(
    "SELECT pg_try_advisory_xact_lock(:key), set_config('application_name', :holder, true), "
    "set_config('idle_in_transaction_session_timeout', :silence, true)"
)
_TAKE_LOCK = sa.text(
    "SELECT pg_try_advisory_lock(:key), set_config('application_name', :holder, false), "
    "(SELECT set_config(name, :silence, false) FROM pg_settings WHERE name = 'idle_session_timeout')"
)
# The server's timeouts do not run in the middle of a statement, so a waiter also ends a silent holder's
# session. It may do that only to its own role.
_HOLDER = sa.text("""
    SELECT application_name, pid,
        CASE WHEN usename = current_user AND wait_event_type = 'Client'
            AND query_start < clock_timestamp() - make_interval(secs => :seconds)
        THEN pg_terminate_backend(pid) END
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND classid = 0 AND objid::bigint = :key
""")


class Postgresql:
    def __init__(self, address: sa.URL) -> None:
        self._address = address.update_query_dict({**_NOTICE_A_LOST_SERVER, **address.query})

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        engine, in_use = _shared(self._address, os.getpid())
        is_ours = in_use.acquire(timeout=_SHARING_SECONDS)
        try:
            with engine.connect() as connection:
                yield connection
        finally:
            if is_ours:
                in_use.release()

    def close(self) -> None:
        """Give up the kept connection. The next use opens another."""
        _shared(self._address, os.getpid())[0].dispose()

    @contextmanager
    def turn(self) -> Iterator[sa.Connection]:
        """A transaction that runs while no other does."""
        for _ in locks.attempts(_TURN, partial(self._holder, _TURN), longest_pause=_TURN_PAUSE_SECONDS):
            with self.connect() as connection:
                if not connection.scalar(_TAKE_TURN, _request(_TURN)):
                    continue
                is_alive = partial(_answers, connection.connection.dbapi_connection)
                try:
                    with locks.giving_signs(is_alive):
                        yield connection
                    connection.commit()
                except sa.exc.DBAPIError as error:
                    if error.connection_invalidated:
                        raise locks.lost(_TURN) from error
                    raise
                return

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """The lock belongs to a session outside any transaction. A waiter keeps no connection open."""
        engine, _ = _shared(self._address, os.getpid())
        for _ in locks.attempts(name, partial(self._holder, name), longest_pause=_LOCK_PAUSE_SECONDS):
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as session:
                try:
                    if session.scalar(_TAKE_LOCK, _request(name)):
                        is_alive = partial(_answers, session.connection.dbapi_connection)
                        with locks.giving_signs(is_alive), locks.holding(name, is_alive):
                            yield
                        return
                finally:
                    session.invalidate()  # Ending the session releases the lock.

    def _holder(self, name: str) -> str | None:
        with self.connect() as connection:
            found = connection.execute(_HOLDER, {"key": _key(name), "seconds": locks.SILENCE_SECONDS}).first()
        return f"{found[0] or 'another program'} (PostgreSQL session {found[1]})" if found else None


@cache
def _shared(address: sa.URL, _process: int) -> tuple[sa.Engine, "threading.RLock"]:
    """One engine and its lock for each address and process: a fork must not use its parent's connection."""
    return sa.create_engine(address, pool_pre_ping=True, pool_size=1, max_overflow=-1), threading.RLock()


def _key(name: str) -> int:
    return zlib.crc32(f"clickgate:{name}".encode())


def _request(name: str) -> dict[str, Any]:
    silence = f"{round(1_000 * locks.SILENCE_SECONDS)}ms"
    return {"key": _key(name), "holder": locks.this_process(), "silence": silence}


def _answers(connection: Any) -> bool:
    """Whether the server answers on a driver's connection. Threads may share those, unlike SQLAlchemy's."""
    try:
        with closing(connection.cursor()) as cursor:
            cursor.execute("SELECT 1")
    except connection.Error:
        return False
    return True
