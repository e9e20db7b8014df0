"""Copies, in the store, of the ledger's rows that could not be worked out again if the ledger were lost.

A transaction that changes such a row calls `owe`, and the ledger writes the copy after the commit.
"""

import gzip
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage import tables
from clickgate.storage.files import Files

RECENT, _MERGED = "receipts/recent", "receipts/merged"
KEYS = {
    column.table.name: column
    for column in (
        tables.batches.c.id,
        tables.versions.c.number,
        tables.verdicts.c.report,
        tables.deployments.c.number,
        tables.records.c.key,
    )
}
"""For each table that has receipts, the column that names a row."""
_AT_ONCE, _FULL_BYTES = 500, 4 << 20

Row = dict[str, Any]


class Receipt(Frozen):
    format: int = 1
    table: str
    step: int
    """The number of the transaction that wrote it. Of two receipts for one row, the later holds."""
    row: Row
    partitions: tuple[Row, ...] = ()
    """If the row is a batch, the rows of its partitions."""

    @property
    def key(self) -> Any:
        return self.row[KEYS[self.table].name]


def owe(connection: sa.Connection, table: sa.Table, *keys: object) -> None:
    if keys:
        connection.execute(
            tables.receipts_owed.insert(), [{"of": table.name, "key": str(key)} for key in keys]
        )


def owe_all(connection: sa.Connection) -> None:
    for key in KEYS.values():
        wanted = key.startswith("settings/") if key.table is tables.records else sa.true()
        owe(connection, key.table, *connection.scalars(sa.select(key).where(wanted)))


def write_owed(connection: sa.Connection, files: Files, step: int) -> None:
    owed = defaultdict(list)
    for table, key in connection.execute(tables.receipts_owed.select().distinct()):
        owed[table].append(KEYS[table].type.python_type(key))
    if owed:
        found = (receipt for table, keys in owed.items() for receipt in _of(connection, table, keys, step))
        lines = "".join(f"{receipt.model_dump_json()}\n" for receipt in found)
        files.write(f"{RECENT}/{step:012}.jsonl.gz", gzip.compress(lines.encode(), compresslevel=1, mtime=0))
        connection.execute(tables.receipts_owed.delete())


def merge(files: Files, recent: Sequence[str]) -> None:
    """Add files of receipts to the last merged one, or to a new one. Gzip files may follow each other."""
    last = sorted((path, size) for path, size in files.sizes(_MERGED).items() if path.endswith(".gz"))[-1:]
    growing = [path for path, size in last if size < _FULL_BYTES]
    target = growing[0] if growing else recent[-1].replace(RECENT, _MERGED)
    files.write(target, b"".join(map(files.read, [*growing, *recent])))


def paths(files: Files) -> list[str]:
    """The files of receipts in the store, oldest first."""
    return [path for path in (*files.find(_MERGED), *files.find(RECENT)) if path.endswith(".gz")]


def newest(files: Files) -> list[Receipt]:
    """Each row's latest receipt, in the order in which the rows first appeared."""
    found: dict[tuple[str, Any], Receipt] = {}
    for path in paths(files):
        try:
            lines = gzip.decompress(files.read(path)).splitlines()
        except (EOFError, gzip.BadGzipFile) as error:
            raise ClickgateError(f"{path} is damaged ({error}). Restore it, or delete it.") from None
        for receipt in (Receipt(**json.loads(line)) for line in lines):
            if receipt.step >= found.setdefault((receipt.table, receipt.key), receipt).step:
                found[receipt.table, receipt.key] = receipt
    return list(found.values())


def typed(table: sa.Table, row: Mapping[str, Any]) -> Row:
    """A receipt's row, with the times that JSON made into text parsed again."""
    times = {name for name, value in row.items() if value and isinstance(table.c[name].type, tables.Instant)}
    return {name: datetime.fromisoformat(value) if name in times else value for name, value in row.items()}


def _of(connection: sa.Connection, table: str, keys: Iterable[Any], step: int) -> Iterator[Receipt]:
    key, remaining = KEYS[table], iter(keys)
    while some := list(itertools.islice(remaining, _AT_ONCE)):
        partitions = defaultdict(list)
        if key.table is tables.batches:
            query = tables.partitions.select().where(tables.partitions.c.batch.in_(some))
            for row in connection.execute(query).mappings():
                partitions[row["batch"]].append(dict(row))
        for row in connection.execute(key.table.select().where(key.in_(some))).mappings():
            yield Receipt(table=table, step=step, row=dict(row), partitions=tuple(partitions[row[key.name]]))
