"""The embedded ledger's connections and locks. Named locks are files in a folder of the workspace.

The system frees a dead process's locks. Nobody can take them from a frozen one, so a waiter gives up on it
and names it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from clickgate.storage import locks

_LONGEST_PAUSE_SECONDS = 0.05


class Sqlite:
    def __init__(self, address: sa.URL, folder: Path) -> None:
        self._folder = folder
        # A kept connection would go on writing to a file that has been moved or replaced.
        waiting = {"timeout": locks.SILENCE_SECONDS}
        self._engine = sa.create_engine(address, connect_args=waiting, poolclass=sa.NullPool)
        sa.event.listen(self._engine, "connect", _leave_transactions_to_us)

    def connect(self) -> sa.Connection:
        return self._engine.connect()

    def close(self) -> None:
        """No connection is kept."""

    @contextmanager
    def turn(self) -> Iterator[sa.Connection]:
        """A transaction that runs while no other does."""
        holder = _HolderFile(self._folder, "transaction")
        with self._engine.begin() as connection:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            except sa.exc.OperationalError as error:
                if getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise holder.blocking() from None
                raise
            with holder.written():
                yield connection

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        path, holder = self._folder / f"{name}.lock", _HolderFile(self._folder, name)
        lock = FileLock(path)
        for _ in locks.attempts(name, holder.unless_silent, longest_pause=_LONGEST_PAUSE_SECONDS):
            with suppress(Timeout):
                lock.acquire(blocking=False)
                break
        try:
            inode = path.stat().st_ino
            with (
                holder.written(),
                locks.giving_signs(holder.touch),
                locks.holding(name, lambda: path.exists() and path.stat().st_ino == inode),
            ):
                yield
        finally:
            lock.release()


class _HolderFile:
    """A file that names a lock's holder. The time of its last change is the holder's last sign of life.

    Failures to write it are ignored, because a full disk must not stop the holder.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._name, self._path = name, folder / f"{name}.holder"
        self._last_sign: int | None = None
        self._seen_at = 0.0

    @contextmanager
    def written(self) -> Iterator[None]:
        with suppress(OSError):
            self._path.write_text(locks.this_process(), encoding="utf-8")
        try:
            yield
        finally:
            with suppress(OSError):
                self._path.unlink()

    def touch(self) -> None:
        with suppress(OSError):
            self._path.touch()

    def unless_silent(self) -> str | None:
        """Return the holder's name, or give up if it has been silent for too long.

        Silence is timed by the waiter's own clock, which stands still while the machine sleeps.
        """
        try:
            sign = self._path.stat().st_mtime_ns
        except OSError:
            return None
        if sign != self._last_sign:
            self._last_sign, self._seen_at = sign, time.monotonic()
        elif time.monotonic() - self._seen_at >= locks.SILENCE_SECONDS:
            raise self.blocking()
        return self._read()

    def blocking(self) -> locks.LockError:
        return locks.LockError(
            f"Gave up after {locks.SILENCE_SECONDS:g} seconds on the `{self._name}` lock, which is held by "
            f"{self._read() or 'another program'}. If that process is frozen, resume or end it. Then run "
            "this again."
        )

    def _read(self) -> str | None:
        with suppress(OSError):
            return self._path.read_text(encoding="utf-8")
        return None


def _leave_transactions_to_us(connection: Any, _: object) -> None:
    # sqlite3 would otherwise begin late, at the first write, and never before DDL.
    connection.isolation_level = None
