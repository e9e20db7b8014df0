"""Brings a view's table of feature rows up to date with the stored partitions."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from clickgate.config.schema import TIME, Field, Schema
from clickgate.features.counts import rolling_counts, stamp_of
from clickgate.features.views import STAMP, Table, View
from clickgate.logs import partitions
from clickgate.logs.cells import column
from clickgate.logs.partitions import Partition
from clickgate.storage.workspace import Workspace


@dataclass(frozen=True)
class Recomputed:
    table: Table
    changed_from: datetime | None
    """The earliest stamp whose rows may differ from before; none if nothing changed."""


def recompute(workspace: Workspace, schema: Schema, view: View, before: Table) -> Recomputed:
    """Only what depends on partitions newer than `before` is computed again, late ones included."""
    stored = partitions.stored(workspace, _source_kind(view))
    new = [partition for partition in stored if partition.number > before.last_partition]
    if not new:
        return Recomputed(before, None)
    changed_from = min(partition.first_time for partition in new)
    earlier = [read(workspace, before.path)] if before.path else []

    if view.ttl is None:
        rows = pl.concat([*earlier, _side_rows(workspace, schema, view, new)])
        rows = rows.unique([view.join_key, STAMP], keep="last", maintain_order=True)
        historical = False
    else:
        changed_from = stamp_of(view, changed_from)
        needed = [p for p in stored if p.last_time >= changed_from - view.click_wait - view.ttl]
        key = [Field(view.key, "categorical")]
        counts = rolling_counts(view, (partitions.scan_as(workspace, [p], schema, key) for p in needed))
        changed = pl.col(STAMP) >= changed_from
        rows = pl.concat([*(kept.filter(~changed) for kept in earlier), counts.lazy().filter(changed)])
        newest = max(stored, key=lambda partition: partition.last_time)
        historical = schema.columns.time is None or newest.created - newest.last_time > view.ttl

    frame = rows.collect()
    path = f"features/{view.name}/{new[-1].number:09}.parquet" if frame.height else None
    if path:
        workspace.files.write_frame(path, frame)
    table = Table(
        path=path,
        last_partition=new[-1].number,
        last_stamp=frame.select(pl.col(STAMP).max()).item(),
        historical=historical,
    )
    return Recomputed(table, changed_from)


def is_behind(workspace: Workspace, view: View, table: Table) -> bool:
    """Whether partitions have been stored since `table` was computed."""
    return bool(partitions.after(workspace, _source_kind(view), table.last_partition))


def read(workspace: Workspace, path: str) -> pl.LazyFrame:
    return pl.scan_parquet(workspace.files.local(path), glob=False)


def _source_kind(view: View) -> str:
    return partitions.LOG if view.counts else partitions.side_table(view.entity)


def _side_rows(workspace: Workspace, schema: Schema, view: View, new: list[Partition]) -> pl.LazyFrame:
    rows = partitions.scan_as(workspace, new, schema, [Field(view.key, "categorical"), *view.fields])
    return rows.select(
        column(view.key).alias(view.join_key),
        pl.col(TIME).alias(STAMP),
        *(column(field.name).alias(name) for field, name in zip(view.fields, view.stored_names, strict=True)),
    ).drop_nulls(view.join_key)
