"""Puts the rows that receipts hold back into a ledger that has lost them."""

import sqlalchemy as sa

from clickgate.storage import disposal, partitions, receipts, tables
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.receipts import Receipt


def is_news(connection: sa.Connection, receipt: Receipt, step: int) -> bool:
    key = receipts.KEYS[receipt.table]
    return receipt.step > step or connection.scalar(sa.select(key).where(key == receipt.key)) is None


def take_over(ledger: Ledger, connection: sa.Connection, news: list[Receipt]) -> None:
    new: list[Partition] = []
    # Every old row goes first, since a version may have passed its fingerprint on to a later one.
    for receipt in news:
        key = receipts.KEYS[receipt.table]
        connection.execute(key.table.delete().where(key == receipt.key))
    for receipt in sorted(news, key=lambda receipt: receipt.row.get("number", 0)):
        table = receipts.KEYS[receipt.table].table
        row = receipts.typed(table, receipt.row)
        if table is tables.verdicts:
            del row["number"]
        connection.execute(table.insert().values(row))
        if table is tables.batches:
            told = [Partition(**receipts.typed(tables.partitions, row)) for row in receipt.partitions]
            known = {p.path: p for p in partitions.of_batch(ledger, receipt.key)}
            partitions.remove(connection, [known[path] for path in known.keys() - {p.path for p in told}])
            moved = [p for p in told if p.path in known]
            disposal.schedule(connection, (known[p.path].file for p in moved), "replaced")
            partitions.relocate(connection, moved)
            new += [partition for partition in told if partition.path not in known]
    partitions.commit(connection, sorted(new, key=lambda partition: partition.number))
