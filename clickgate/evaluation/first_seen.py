"""Remembers when each user and item first appeared in the log, so that a gate reads only the new partitions.

The file store has one table for each column: a hash of each value, with the times of its first and its last
row. It is only a cache of what the log holds, and is made again if it is missing.
"""

import hashlib
import io
from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import TIME, Field, Schema
from clickgate.config.values import Frozen
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import TIME_TYPE, column
from clickgate.storage import partitions
from clickgate.storage.files import Files, as_parquet
from clickgate.storage.stores import Storage

_FOLDER, _NOTE = "first-seen", "position"
_COLUMNS = pl.Schema({"hash": pl.UInt64(), "first": TIME_TYPE, "last": TIME_TYPE})


class _Position(Frozen):
    """How far into the log a table has been brought."""

    hashing: str
    """What the hashes depend on. A table that was hashed in another way is discarded."""
    last_partition: int = 0
    last_removal: int = 0


def are_new(
    storage: Storage, config: Config, schema: Schema, keys: pl.Series, before: datetime
) -> NDArray[np.bool_]:
    """Which of these values of the column `keys.name` no stored row has before that time."""
    known = _updated_table(storage, config, schema, keys.name).filter(pl.col("first") < before)["hash"]
    return (keys.is_not_null() & ~keys.cast(pl.String).hash().is_in(known.implode())).to_numpy()


def forget(files: Files) -> None:
    """Delete the tables, so that they keep no trace of an erased value."""
    files.remove(_FOLDER)


def _updated_table(storage: Storage, config: Config, schema: Schema, name: str) -> pl.DataFrame:
    path = f"{_FOLDER}/{hashlib.sha256(name.encode()).hexdigest()[:16]}.parquet"
    table, position = _read(storage.files, path, hashing=f"{pl.__version__} {schema.cell_rules}")
    removed = partitions.removed(storage.ledger, partitions.LOG, position.last_removal)
    stored = partitions.stored(storage.ledger, partitions.LOG)
    unread = [partition for partition in stored if partition.number > position.last_partition]
    if removed:
        # Any value that first appeared from then on may have done so in a removed row.
        since = min(partition.first_time for partition in removed)
        table = table.filter(pl.col("first") < since)
        unread = [p for p in stored if p.number > position.last_partition or p.last_time >= since]
    # A value whose rows retention has all cleared is forgotten with them.
    parts = [table.lazy().filter(pl.col("last") >= min(partition.first_time for partition in stored))]
    if unread:
        rows = scan_as(storage, config, unread, schema, [Field(name, "categorical")])
        present = rows.filter(column(name).is_not_null())
        parts.append(present.select(hash=column(name).hash(), first=pl.col(TIME), last=pl.col(TIME)))
    table = pl.concat(parts).group_by("hash").agg(pl.min("first"), pl.max("last")).collect(engine="streaming")
    if unread or removed:
        last_removal = removed[-1].number if removed else position.last_removal
        reached = _Position(
            hashing=position.hashing, last_partition=stored[-1].number, last_removal=last_removal
        )
        storage.files.write(path, as_parquet(table, {_NOTE: reached.model_dump_json()}))
    return table


def _read(files: Files, path: str, hashing: str) -> tuple[pl.DataFrame, _Position]:
    with suppress(FileNotFoundError, pl.exceptions.PolarsError):
        content = files.read(path)
        position = _Position.model_validate_json(pl.read_parquet_metadata(io.BytesIO(content))[_NOTE])
        if position.hashing == hashing:
            return pl.read_parquet(content), position
    return pl.DataFrame(schema=_COLUMNS), _Position(hashing=hashing)
