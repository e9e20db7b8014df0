"""The database whose transactions decide what is stored, registered and served."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from clickgate.errors import ClickgateError
from clickgate.storage import locks, pairing, receipts, tables, upgrades
from clickgate.storage.files import Files
from clickgate.storage.postgresql import Postgresql
from clickgate.storage.sqlite import Sqlite

_VERSION_TABLE = "clickgate_revision"

Transaction = sa.Connection
"""An open transaction. Outside `storage` it is only handed on, to the functions that write in it."""
Record = TypeVar("Record", bound=BaseModel)


class Ledger:
    """A workspace's database, in SQLite or PostgreSQL.

    It refuses to be read or written while it does not match its file store, unless it is `reconciling`.
    """

    def __init__(self, address: sa.URL, locks: Path, files: Files, *, reconciling: bool = False) -> None:
        self._files, self._reconciling = files, reconciling
        self._matched_token: str | None = None
        self.file = file_of(address)
        self._database = Sqlite(address, locks) if self.file else Postgresql(address)
        self._open()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        self._require_file()
        with self._database.connect() as connection:
            self._require_match(connection)
            yield connection

    @contextmanager
    def transaction(self, *, routine: bool = False) -> Iterator[sa.Connection]:
        """Everything written inside counts together or not at all. Transactions take turns.

        A `routine` one is not marked in the store, so a ledger that lacks only such ones still matches it.
        """
        with self._turn() as connection:
            if routine or self._reconciling:
                self._require_match(connection)
                yield connection
                return
            paired, mark = pairing.of_ledger(connection), pairing.of_store(self._files)
            pairing.require_match(paired, mark)
            self._matched_token = paired.mark.token if paired else None
            yield connection
            pairing.advance(connection, paired, mark)
        self._confirm()

    @contextmanager
    def pairing_anew(self) -> Iterator[sa.Connection]:
        """A transaction after which the ledger and the store match, whatever they were before."""
        with self._turn() as connection:
            yield connection
            receipts.owe_all(connection)
            pairing.advance(connection, pairing.of_ledger(connection), pairing.of_store(self._files))
        self._confirm()

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Hold `name` against every other process on this ledger. Not re-entrant; death releases it."""
        return self._database.lock(name)

    def record(self, key: str, kind: type[Record]) -> Record | None:
        """The small typed value kept under `key`."""
        with self.read() as connection:
            value = connection.scalar(sa.select(tables.records.c.value).where(tables.records.c.key == key))
        return None if value is None else kind.model_validate(value)

    def workspace_id(self) -> str:
        """An id that only this workspace and its copies have. It survives a move and `reconcile`."""
        with self.read() as connection:
            paired = pairing.of_ledger(connection)
        if paired is None:
            raise pairing.ledger_is_new()
        return paired.mark.workspace

    def close(self) -> None:
        """Give up the connection that is kept for reuse."""
        self._database.close()

    def _open(self) -> None:
        if self.file is not None:
            # An empty ledger must not take the place of one that may yet be put back.
            if not self._reconciling and pairing.of_store(self._files) and not self.file.exists():
                raise pairing.ledger_is_new()
            self.file.parent.mkdir(parents=True, exist_ok=True)
        if self._revision() != tables.REVISION:
            self._migrate()
        with self._database.connect() as connection:
            if self._reconciling or pairing.of_ledger(connection):
                self._require_match(connection)
                return
        with self._turn() as connection:
            if pairing.of_ledger(connection) is None:
                pairing.require_match(None, pairing.of_store(self._files))
                upgrades.require_likely_match(connection, self._files)
                receipts.owe_all(connection)
                pairing.advance(connection, None, None)
        self._confirm()

    @contextmanager
    def _turn(self) -> Iterator[sa.Connection]:
        inode = self._require_file()
        with self._database.turn() as connection:
            yield connection
            locks.require_held()
        if self._require_file() != inode:
            raise ClickgateError(f"{self.file} was replaced while it was written to. Try again.")

    def _require_file(self) -> int | None:
        """Return the inode of an embedded ledger, and refuse if its file is gone."""
        try:
            return self.file.stat().st_ino if self.file else None
        except FileNotFoundError:
            raise pairing.ledger_is_new() from None

    def _require_match(self, connection: sa.Connection) -> None:
        """Refuse if the file store does not match. It is read only if the ledger has changed since."""
        paired = None if self._reconciling else pairing.of_ledger(connection)
        while not self._reconciling and (paired is None or paired.mark.token != self._matched_token):
            mark = pairing.of_store(self._files)
            before, paired = paired, pairing.of_ledger(connection)
            if paired == before:  # Otherwise another process has just committed.
                if paired is None:
                    raise pairing.ledger_is_new()
                pairing.require_match(paired, mark)
                self._matched_token = paired.mark.token

    def _confirm(self) -> None:
        """Write the mark and the receipts of the last commit to the file store."""
        # The commit stands either way. On a full disk, say, the next transaction catches up.
        with suppress(OSError, sa.exc.OperationalError, locks.LockError):
            paired = None
            with suppress(locks.LockError):
                with self._turn() as connection:
                    paired = pairing.of_ledger(connection)
                    if paired is not None and paired.unconfirmed_after is not None:
                        self._write_to_store(connection, paired)
                return
            if paired is not None:
                # It lost its turn while it wrote, so its mark may have replaced that of a later transaction.
                with self._turn() as connection:
                    newest = pairing.of_ledger(connection)
                    if newest is not None and pairing.of_store(self._files) == paired.mark:
                        self._write_to_store(connection, newest)

    def _write_to_store(self, connection: sa.Connection, paired: pairing.Pairing) -> None:
        receipts.write_owed(connection, self._files, paired.mark.step)
        pairing.confirm(connection, self._files, paired)

    def _revision(self) -> str | None:
        with self._database.connect() as connection:
            if not sa.inspect(connection).has_table(_VERSION_TABLE):
                return None
            return connection.scalar(sa.text(f"SELECT version_num FROM {_VERSION_TABLE}"))

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config(attributes={"version_table": _VERSION_TABLE})
        settings.set_main_option("script_location", "clickgate.storage:migrations")
        with self.lock("migration"):
            if self.file:
                with self._database.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self._turn() as connection:
                settings.attributes["connection"] = connection
                try:
                    command.upgrade(settings, "head")
                except util.CommandError as error:
                    raise ClickgateError(f"A newer clickgate wrote this ledger; upgrade. ({error})") from None


def try_address(address: str) -> None:
    """Connect to the database at a SQLAlchemy address, and raise the driver's error if that fails."""
    with sa.create_engine(address, poolclass=sa.NullPool).connect() as connection:
        connection.execute(sa.select(1))


def file_of(address: sa.URL) -> Path | None:
    return Path(str(address.database)).resolve() if address.get_backend_name() == "sqlite" else None
