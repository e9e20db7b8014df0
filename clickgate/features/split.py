"""Divides the stored log, in time, into training, validation and holdout. A timestamp is never divided."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.schema import ID, TIME, Schema
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.logs import partitions, stored_settings
from clickgate.logs.partitions import Partition
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

SHARD_ROWS = 250_000
TICK = timedelta(microseconds=1)
"""The smallest step of a stored time."""
_WINDOW_RECORD = "training-window"


class Boundaries(Frozen):
    """Each part runs up to the start of the next; the holdout runs to the end of the log."""

    train_from: datetime
    validation_from: datetime
    holdout_from: datetime
    last_partition: int
    """Partitions committed after this one are left out, however old their rows."""


class _Window(Frozen):
    since: datetime


def request_window(workspace: Workspace, *, since: datetime) -> None:
    """Have training leave out the rows before `since`, because the world changed then."""
    with workspace.ledger.transaction() as connection:
        put_record(connection, _WINDOW_RECORD, _Window(since=since))


def choose_boundaries(workspace: Workspace, since: datetime | None = None) -> Boundaries:
    """The same stored rows and settings always give the same boundaries."""
    stored = partitions.stored(workspace, partitions.LOG)
    if not stored:
        raise InputError("No logs are stored yet. Store some with `clickgate ingest FILE`.")
    stored_settings.require(workspace, partitions.LOG)
    since = since or _window_start(workspace, stored)
    recent = [partition for partition in stored if since is None or partition.last_time >= since]
    stamps = rows_by_time(workspace, recent or stored).filter(pl.col(TIME) >= since if since else True)
    if stamps.height < 3:
        raise InputError(
            f"The rows to train on have {stamps.height} distinct times; training, validation and holdout "
            "each need one of their own. Ingest a longer stretch of the log, or widen split.window."
        )
    settings = workspace.config.split
    total = int(stamps["rows"].sum())
    holdout = _cut(stamps["rows"], min(settings.holdout * total, settings.max_rows), earliest=2)
    validation = _cut(
        stamps["rows"][:holdout], min(settings.validation * total, settings.max_rows), earliest=1
    )
    return Boundaries(
        train_from=stamps[TIME][0],
        validation_from=stamps[TIME][validation],
        holdout_from=stamps[TIME][holdout],
        last_partition=stored[-1].number,
    )


def partitions_within(workspace: Workspace, boundaries: Boundaries) -> list[Partition]:
    """Those that training and validation read."""
    stored = partitions.stored(
        workspace, partitions.LOG, since=boundaries.train_from, until=boundaries.holdout_from - TICK
    )
    return [partition for partition in stored if partition.number <= boundaries.last_partition]


def shards(
    workspace: Workspace, stored: Sequence[Partition], schema: Schema, since: datetime, before: datetime
) -> Iterator[pl.DataFrame]:
    """The rows in [since, before), in time order, in frames of about `SHARD_ROWS`."""
    stamps = rows_by_time(workspace, stored).filter(pl.col(TIME).is_between(since, before, closed="left"))
    shard = (pl.col("rows").cum_sum() - pl.col("rows")) // SHARD_ROWS
    starts = stamps.filter(shard.is_first_distinct())[TIME].to_list()
    for start, end in zip(starts, [*starts[1:], before], strict=False):
        yield rows_between(workspace, stored, schema, start, end - TICK)


def rows_between(
    workspace: Workspace, stored: Sequence[Partition], schema: Schema, first: datetime, last: datetime
) -> pl.DataFrame:
    """Ties in time go by id, so the order does not depend on how the rows were delivered."""
    overlapping = [p for p in stored if p.last_time >= first and p.first_time <= last]
    rows = partitions.scan_as(workspace, overlapping or stored[:1], schema, schema.log_fields)
    return rows.filter(pl.col(TIME).is_between(first, last)).sort(TIME, ID).collect()


def rows_by_time(workspace: Workspace, stored: Sequence[Partition]) -> pl.DataFrame:
    """Each distinct `_time`, in order, with its count of `rows`."""
    times = pl.concat(partitions.scan(workspace, partition).select(TIME) for partition in stored)
    runs = times.collect()[TIME].sort().rle().struct.unnest()
    return runs.select(pl.col("value").alias(TIME), rows=pl.col("len").cast(pl.Int64))


def _window_start(workspace: Workspace, stored: Sequence[Partition]) -> datetime | None:
    starts = []
    if requested := workspace.ledger.record(_WINDOW_RECORD, _Window):
        starts.append(requested.since)
    if window := workspace.config.split.window:
        starts.append(max(partition.last_time for partition in stored) - window)
    return max(starts, default=None)


def _cut(rows: pl.Series, wanted: float, earliest: int) -> int:
    """The index of the timestamp from which on the rows come closest to `wanted`."""
    from_here_on = rows.cum_sum(reverse=True)
    return max(int((from_here_on - wanted).abs().arg_min() or 0), earliest)
