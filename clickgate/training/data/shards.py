"""Cuts a stretch of the log into shards that each fit in memory, and has workers join their features."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Schema
from clickgate.config.values import MICROSECOND
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.labels.events.labelling import Events
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.training.data.split import rows_between, rows_by_time

SHARD_ROWS = 250_000
_MARKS_A_SHARD = 250
"""Shards are cut at marks, not at any row, so that finding the cuts does not hold every row's time."""
_PARTITIONS_AT_ONCE = 8

Answer = TypeVar("Answer")


def joined_shards(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    stored: Sequence[Partition],
    schema: Schema,
    span: Span,
    then: Callable[[pl.DataFrame], Answer],
    events: Events | None = None,
) -> Iterator[Answer]:
    """Join the rows within `span` a shard at a time, and yield `then(shard)` in time order.

    The rows of one timestamp are never divided between shards.
    """
    workers, inside = features.workers_for(schema), _overlapping(stored, span)
    groups = (inside[i : i + _PARTITIONS_AT_ONCE] for i in range(0, len(inside), _PARTITIONS_AT_ONCE))
    if not (marks := list(workers.map(partial(_marks, storage, span), groups))):
        return iter(())
    in_order = pl.concat(marks).group_by(TIME).sum().sort(TIME)
    starts = in_order.filter(_group(SHARD_ROWS).is_first_distinct())[TIME].to_list()
    shards = map(Span, starts, [*(start - MICROSECOND for start in starts[1:]), span.last])

    events = events or Events.of(storage, schema, span.first)

    def join(shard: tuple[Span, list[Partition]]) -> Answer:
        return then(features.join(rows_between(storage, config, shard[1], schema, *shard[0], events), schema))

    return workers.map(join, ((shard, _overlapping(inside, shard)) for shard in shards))


def _overlapping(stored: Sequence[Partition], span: Span) -> list[Partition]:
    return [p for p in stored if p.last_time >= span.first and p.first_time <= span.last]


def _marks(storage: Storage, span: Span, stored: Sequence[Partition]) -> pl.DataFrame:
    """Some of the times within `span`, each with the count of `rows` from it up to the next."""
    stamps = rows_by_time(storage, stored).filter(pl.col(TIME).is_between(*span))
    mark = _group(max(SHARD_ROWS // _MARKS_A_SHARD, 1)).alias("mark")
    return stamps.group_by(mark).agg(pl.col(TIME).min(), pl.col("rows").sum()).drop("mark")


def _group(rows: int) -> pl.Expr:
    """Numbers consecutive timestamps so that each number covers about so many `rows`."""
    return (pl.col("rows").cum_sum() - pl.col("rows")) // rows
