"""Rewrites the texts for people that the ledger and its receipts hold: reasons, alerts and verdicts."""

import gzip
import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from clickgate.storage import receipts, tables
from clickgate.storage.files import Files
from clickgate.storage.ledger import Ledger

_PROSE_COLUMNS = (tables.batches.c.details, tables.verdicts.c.body, tables.deployments.c.reason)
_PROSE_RECORDS = ("windows/", "measured/", "monitoring", "journal/", "erasures/")


def rewrite_in_ledger(ledger: Ledger, change: Callable[[Any], Any]) -> None:
    is_prose = sa.or_(*map(tables.records.c.key.startswith, _PROSE_RECORDS))
    for column, wanted in (*((c, sa.true()) for c in _PROSE_COLUMNS), (tables.records.c.value, is_prose)):
        key = receipts.KEYS[column.table.name]
        with ledger.read() as connection:
            rows = connection.execute(sa.select(key, column).where(wanted))
            names = [name for name, value in rows if change(value) != value]
        for name in names:
            with ledger.transaction(routine=True) as connection:
                value = change(connection.scalar(sa.select(column).where(key == name)))
                connection.execute(column.table.update().where(key == name).values({column: value}))


def rewrite_in_receipts(files: Files, change: Callable[[Any], Any]) -> None:
    """They are copies of the ledger's rows, also of those that it has since replaced."""
    prose = {column.table.name: column.name for column in _PROSE_COLUMNS}
    for path in receipts.paths(files):
        found, changed = [*map(json.loads, gzip.decompress(files.read(path)).splitlines())], False
        for table, row in ((receipt["table"], receipt["row"]) for receipt in found):
            name = "value" if str(row.get("key")).startswith(_PROSE_RECORDS) else prose.get(table)
            if name and (clean := change(row[name])) != row[name]:
                row[name], changed = clean, True
        if changed:
            files.write(path, gzip.compress("".join(f"{json.dumps(r)}\n" for r in found).encode()))
