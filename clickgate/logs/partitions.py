"""Parquet partitions: written first, and counted once a ledger transaction names them."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import RESERVED, TIME, Field, Schema
from clickgate.errors import ClickgateError
from clickgate.logs.cells import conform
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

FORMAT = 1

# Kinds of partition. Every one has a `_time` column.
LOG = "log"
PREDICTIONS = "predictions"
FEEDBACK = "feedback"


def side_table(entity: str) -> str:
    """The kind under which an entity's side table is stored."""
    return f"entity-{entity}"


@dataclass(frozen=True)
class Partition:
    kind: str
    path: str
    rows: int
    first_time: datetime
    last_time: datetime
    created: datetime
    batch: str | None = None
    format: int = FORMAT
    number: int = 0
    """Its place in the order of commits; 0 until it is committed."""


def write(
    workspace: Workspace, kind: str, frame: pl.DataFrame, *, name: str | None = None, batch: str | None = None
) -> Partition:
    """Write a non-empty frame. A `name` that a rerun would repeat keeps a killed run from leaving litter."""
    first, last = frame.select(first=pl.col(TIME).min(), last=pl.col(TIME).max()).row(0)
    path = f"partitions/{kind}/{first:%Y-%m-%d}/{name or uuid.uuid4().hex}.parquet"
    workspace.files.write_frame(path, frame)
    return Partition(kind, path, frame.height, first, last, workspace.now(), batch)


def commit(connection: sa.Connection, written: Iterable[Partition]) -> None:
    for partition in written:
        row = asdict(partition)
        del row["number"]
        connection.execute(tables.partitions.insert().values(row))


def append(workspace: Workspace, kind: str, frame: pl.DataFrame) -> None:
    """Write and commit one partition."""
    partition = write(workspace, kind, frame)
    with workspace.ledger.transaction() as connection:
        commit(connection, [partition])


def stored(
    workspace: Workspace, kind: str, *, since: datetime | None = None, until: datetime | None = None
) -> list[Partition]:
    """The committed partitions that may hold rows in [since, until], in the order of their commits."""
    table = tables.partitions
    late_enough = sa.true() if since is None else table.c.last_time >= since
    early_enough = sa.true() if until is None else table.c.first_time <= until
    return where(workspace, kind, late_enough & early_enough)


def after(workspace: Workspace, kind: str, number: int) -> list[Partition]:
    """Those committed after the partition of that number."""
    return where(workspace, kind, tables.partitions.c.number > number)


def where(workspace: Workspace, kind: str, condition: sa.ColumnElement[bool]) -> list[Partition]:
    """Those whose row in the ledger meets `condition`, in the order of their commits."""
    table = tables.partitions
    query = sa.select(table).where(table.c.kind == kind, condition).order_by(table.c.number)
    with workspace.ledger.read() as connection:
        found = [Partition(**row) for row in connection.execute(query).mappings()]
    if any(partition.format > FORMAT for partition in found):
        raise ClickgateError("A newer clickgate wrote these partitions; upgrade to read them.")
    return found


def scan(workspace: Workspace, partition: Partition) -> pl.LazyFrame:
    """A partition's rows as they were stored."""
    return pl.scan_parquet(workspace.files.local(partition.path), glob=False, hive_partitioning=False)


def scan_as(
    workspace: Workspace, partitions: Sequence[Partition], schema: Schema, fields: Sequence[Field]
) -> pl.LazyFrame:
    """The reserved columns and `fields` of one or more partitions, whatever they were stored as."""
    frames = []
    for partition in partitions:
        rows = scan(workspace, partition)
        reserved = [pl.col(name) for name in RESERVED if name in rows.collect_schema()]
        frames.append(rows.select(*reserved, *conform(rows.collect_schema(), fields, schema, stored=True)))
    return pl.concat(frames, how="diagonal")
