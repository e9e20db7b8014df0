"""Has a database write its files again, so that the bytes of deleted rows do not stay in them."""

import sqlite3
from contextlib import closing
from pathlib import Path

from clickgate.errors import ClickgateError
from clickgate.storage import tables
from clickgate.storage.ledger import Ledger

_BUSY_SECONDS = 60


def vacuum_sqlite(path: Path) -> None:
    with closing(sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)) as database:
        database.execute("VACUUM")
        is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise ClickgateError(
            f"Another program keeps reading {path}, so its log cannot be emptied. Try again."
        )


def vacuum_ledger(ledger: Ledger) -> None:
    if ledger.file:
        vacuum_sqlite(ledger.file)
        return
    with ledger.read() as connection:
        connection.rollback()
        # A table is locked while it is copied, so only those that hold text for people are.
        for table in (tables.batches, tables.verdicts, tables.deployments, tables.records):
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(f"VACUUM FULL {table}")
            connection.rollback()
