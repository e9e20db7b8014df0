"""Finds a batch's lost or damaged partitions, and writes them again from its file.

Each gets the rows, name and number that it had, so nothing that was made from it has to change.
"""

import polars as pl

from clickgate.config.schema import TIME
from clickgate.errors import ClickgateError
from clickgate.logs import aggregates, partitions, stored_settings
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery
from clickgate.logs.intake.duplicates import SeenIds
from clickgate.logs.intake.good_rows import GoodRows
from clickgate.logs.intake.writer import arranged, stamped
from clickgate.logs.partitions import Partition
from clickgate.storage.workspace import Workspace


def mend(workspace: Workspace, delivery: Delivery, batch: Batch) -> int:
    """Say how many partitions were written again. The caller holds the `ingest` lock."""
    own = partitions.of_batch(workspace, batch.id)
    damaged = [partition for partition in own if not partitions.is_whole(workspace, partition)]
    for partition in damaged:
        rows = _rows_of(stored_settings.under(workspace, batch.settings), delivery, batch, own, partition)
        found = (rows.height, rows[TIME].min(), rows[TIME].max()) if rows.height else None
        if found != (partition.rows, partition.first_time, partition.last_time):
            raise ClickgateError(
                f"{partition.path} is missing or damaged, and {delivery.address} no longer gives the rows "
                f"it held. Run `clickgate remove {batch.id} --reason damaged`, then deliver the file again."
            )
        written = partitions.write_file(workspace, partition, arranged(rows))
        workspace.files.forget_copy(partition.path)
        with workspace.ledger.transaction() as connection:
            partitions.relocate(connection, [written])
    return len(damaged)


def _rows_of(
    workspace: Workspace, delivery: Delivery, batch: Batch, own: list[Partition], partition: Partition
) -> pl.DataFrame:
    """The first rows of its time span that no earlier partition holds."""
    seen, span, skipped = None, [partition], 0
    if batch.kind in (partitions.LOG, partitions.FEEDBACK):
        seen = SeenIds(workspace, batch, before=partition.number)
    else:
        span, skipped = own, sum(other.rows for other in own if other.number < partition.number)
    within = pl.col(TIME).is_between(min(p.first_time for p in span), max(p.last_time for p in span))
    kept: list[pl.DataFrame] = []
    # Which times are plausible depends on the day, so the span stands in for that judgement.
    read = GoodRows(workspace, delivery, batch, screen_times=False)
    rate = workspace.config.clicks.negative_rate
    for good in (frame for rows in read for frame in aggregates.spread(rows, rate)):
        rows = good if seen is None else seen.new_rows(good)
        rows = rows.filter(within) if TIME in rows.columns else rows
        kept.append(rows[skipped:])
        skipped = max(skipped - rows.height, 0)
        if sum(map(len, kept)) >= partition.rows:
            break
    rows = pl.concat(kept or [pl.DataFrame()], how="diagonal").head(partition.rows)
    return rows if TIME in rows.columns else stamped(rows, batch.kind, partition.first_time)
