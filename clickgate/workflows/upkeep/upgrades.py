"""Lets `reconcile` take over a store of release 8b68a37, which kept no receipts of its batches."""

from collections import Counter

import polars as pl

from clickgate.config.schema import ID
from clickgate.ingestion.upgrades import LINE_ID
from clickgate.storage import batches
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import Partition


def batch_of(path: str, rows: pl.DataFrame) -> str:
    """Name the batch of a delivered partition that no receipt describes."""
    # The ids of a log without ids start with its batch, by which its file is known if it comes again.
    is_by_line = ID in rows.columns and rows[ID].str.contains(LINE_ID).all()
    return rows[ID][0].split("-")[0] if is_by_line else f"found-{path.rpartition('/')[2][:10]}"


def record_batches(connection: Transaction, found: list[Partition]) -> None:
    """Record a batch for each name that `batch_of` gave to these partitions."""
    rows = Counter[str | None]()
    for partition in found:
        rows[partition.batch] += partition.rows
    for name, last in {partition.batch: partition for partition in found}.items():
        if name and not batches.exists(connection, name):
            facts = {"kind": last.kind, "source": last.path, "created": last.created, "rows": rows[name]}
            batches.record(connection, Batch(id=name, status="stored", **facts))
