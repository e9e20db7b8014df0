"""Named locks between the processes of one workspace, and a check that they are still held."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from clickgate.errors import ClickgateError

_WAIT_FOR_EVER = sa.text(
    "SELECT set_config(name, '0', false) FROM pg_settings "
    "WHERE name IN ('idle_session_timeout', 'statement_timeout', 'lock_timeout', 'transaction_timeout')"
)


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[tuple[str, Callable[[], bool]]] = []
        """Each of this thread's locks: its name, and how to ask whether it still holds."""


_held = _Held()


def key_of(name: str) -> int:
    return zlib.crc32(f"clickgate:{name}".encode())


@contextmanager
def in_folder(folder: Path, name: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.lock"
    with FileLock(path):
        inode = path.stat().st_ino
        with _holding(name, lambda: path.exists() and path.stat().st_ino == inode):
            yield


@contextmanager
def in_postgresql(engine: sa.Engine, name: str) -> Iterator[None]:
    """The lock belongs to a session outside any transaction, since servers end idle transactions."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as session:

        def is_alive() -> bool:
            try:
                return not session.invalidated and session.scalar(sa.select(1)) == 1
            except sa.exc.DBAPIError:
                return False

        try:
            session.execute(_WAIT_FOR_EVER)
            session.execute(sa.select(sa.func.pg_advisory_lock(key_of(name))))
            with _holding(name, is_alive):
                yield
        finally:
            session.invalidate()  # Ending the session releases the lock, and keeps it out of the pool.


def require_held() -> None:
    """Stop a thread that has lost one of its locks, before it commits or deletes anything."""
    for name, is_held in _held.locks:
        if not is_held():
            raise ClickgateError(
                f"This command lost its `{name}` lock: its connection to the ledger was cut, or state/locks "
                "was replaced. It stopped because another may be doing the same work. Run it again."
            )


@contextmanager
def _holding(name: str, is_held: Callable[[], bool]) -> Iterator[None]:
    _held.locks.append((name, is_held))
    try:
        yield
        require_held()
    finally:
        _held.locks.remove((name, is_held))
