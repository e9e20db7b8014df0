"""Adds what Feast's SQLite store lacks: the mark that says what it holds, and deleting entities."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickgate.storage.vacuum import vacuum_sqlite

if TYPE_CHECKING:
    from feast import FeatureView

_BUSY_SECONDS = 60
_SETTLED_SECONDS = 2


class SqliteStore:
    def __init__(self, folder: Path, project: str) -> None:
        self._project, self._path = project, folder / "online.db"
        self._log = self._path.with_name("online.db-wal")
        self._last_read: tuple[object, str | None] = (None, None)

    def feast_settings(self) -> dict[str, Any]:
        return {"type": "sqlite", "path": str(self._path)}

    def identity(self) -> int | None:
        """Return the file's inode, since an open connection never notices that the file was replaced."""
        return self._path.stat().st_ino if self._path.exists() else None

    def read_mark(self) -> str | None:
        """Connecting takes longer than a request, so the mark is read again only once the files change."""
        files, (as_read, mark) = self._files(), self._last_read
        if files != as_read:
            # A file's times move in ticks, so a change within the tick of the last one would not show.
            is_settled = all(time.time() - changed > _SETTLED_SECONDS for _, changed in files)
            mark = self._stored_mark()
            self._last_read = (files if is_settled else None, mark)
        return mark

    def _files(self) -> list[tuple[int, float]]:
        found = []
        for path in (self._path, self._log):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_ino, status.st_mtime))
        return found

    def _stored_mark(self) -> str | None:
        try:
            with self._connect("rw") as database:
                query = database.execute(
                    "SELECT mark FROM clickgate_marks WHERE project = ?", [self._project]
                )
                return next((str(mark) for (mark,) in query), None)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return None  # It is missing or damaged, or was never marked.

    def write_mark(self, mark: str) -> None:
        with self._connect() as database:
            database.execute("CREATE TABLE IF NOT EXISTS clickgate_marks (project PRIMARY KEY, mark)")
            database.execute("REPLACE INTO clickgate_marks VALUES (?, ?)", [self._project, mark])
            # So that a copy of the file alone, without its write-ahead log, is whole.
            database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def empty(self, _views: Iterable["FeatureView"]) -> None:
        """Drop every table. The file is the workspace's own, so those of an earlier name go too."""
        try:
            with self._connect() as database:
                found = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
                for name in ("clickgate_marks", *(name for (name,) in found)):
                    database.execute(f"DROP TABLE IF EXISTS {_quoted(name)}")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        with self._connect() as database:
            database.execute("PRAGMA journal_mode=WAL")  # or writing would lock the service out

    def drop(self, view: "FeatureView") -> None:
        with self._connect() as database:
            database.execute(f"DROP TABLE IF EXISTS {self._table(view)}")

    def delete(self, view: "FeatureView", entities: Sequence[bytes]) -> None:
        with self._connect() as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany(f"DELETE FROM {self._table(view)} WHERE entity_key = ?", zip(entities))
            database.execute("COMMIT")

    def purge(self) -> None:
        """Have what was deleted leave the file too."""
        vacuum_sqlite(self._path)

    def _table(self, view: "FeatureView") -> str:
        return _quoted(f"{self._project}_{view.name}")

    @contextmanager
    def _connect(self, mode: str = "rwc") -> Iterator[sqlite3.Connection]:
        address = f"{self._path.as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)) as database:
            yield database


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
