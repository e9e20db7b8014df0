"""The database whose transactions decide what is stored, registered and served."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from pydantic import BaseModel

from clickgate.errors import ClickgateError
from clickgate.storage import tables

_VERSION_TABLE = "clickgate_revision"
_BUSY_SECONDS = 60

Record = TypeVar("Record", bound=BaseModel)


class Ledger:
    def __init__(self, address: str | sa.URL, locks: Path) -> None:
        self._locks = locks
        url = sa.make_url(address)
        self._embedded = url.get_backend_name() == "sqlite"
        self.file = Path(url.database).resolve() if self._embedded and url.database else None
        if self._embedded:
            self._engine = sa.create_engine(address, connect_args={"timeout": _BUSY_SECONDS})
            sa.event.listen(self._engine, "connect", _leave_transactions_to_us)
        else:
            self._engine = sa.create_engine(address, pool_pre_ping=True)
        if self._revision() != tables.REVISION:
            self._migrate()

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._engine.connect()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Everything written inside counts together or not at all. Transactions take turns."""
        with self._engine.begin() as connection:
            if self._embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_key("transaction"))))
            yield connection

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold `name` against every other process on this ledger. Not re-entrant; death releases it."""
        if self._embedded:
            self._locks.mkdir(parents=True, exist_ok=True)
            with FileLock(self._locks / f"{name}.lock"):
                yield
            return
        with self._engine.begin() as connection:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_key(name))))
            yield

    def record(self, key: str, kind: type[Record]) -> Record | None:
        """The small typed value kept under `key`."""
        with self.read() as connection:
            value = connection.scalar(sa.select(tables.records.c.value).where(tables.records.c.key == key))
        return None if value is None else kind.model_validate(value)

    def _revision(self) -> str | None:
        with self.read() as connection:
            if not sa.inspect(connection).has_table(_VERSION_TABLE):
                return None
            return connection.scalar(sa.text(f"SELECT version_num FROM {_VERSION_TABLE}"))

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config(attributes={"version_table": _VERSION_TABLE})
        settings.set_main_option("script_location", "clickgate.storage:migrations")
        with self.lock("migration"):
            if self._embedded:
                with self.read() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.transaction() as connection:
                settings.attributes["connection"] = connection
                try:
                    command.upgrade(settings, "head")
                except util.CommandError as error:
                    raise ClickgateError(f"A newer clickgate wrote this ledger; upgrade. ({error})") from None


def put_record(connection: sa.Connection, key: str, value: BaseModel) -> None:
    """Keep `value` under `key`, as part of the caller's transaction."""
    connection.execute(tables.records.delete().where(tables.records.c.key == key))
    connection.execute(tables.records.insert().values(key=key, value=value.model_dump(mode="json")))


def _leave_transactions_to_us(connection: Any, _: object) -> None:
    # sqlite3 would otherwise begin late, at the first write, and never before DDL.
    connection.isolation_level = None


def _lock_key(name: str) -> int:
    return zlib.crc32(f"clickgate:{name}".encode())
