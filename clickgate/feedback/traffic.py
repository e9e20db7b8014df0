"""The prediction log, one window of time at a time.

A row belongs to the window of its own time. A replayed row, logged after that window had closed or
more than a day ahead of it, belongs to the window in which it was logged: so none is ever passed over.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from clickgate.config.schema import ID, SCORE, TIME, Field, Schema
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE, conform
from clickgate.logs.partitions import Partition
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

VERSION, ROLE, ROUTE, DEGRADED, FEATURE_AGE = "_version", "_role", "_route", "_degraded", "_feature_age"
SERVED = "_served"
"""The time that decides a row's window."""
_PARTITION, _ROW = "_partition", "_row"
_KEY_TYPES = {
    ID: pl.String(),
    TIME: TIME_TYPE,
    VERSION: pl.String(),
    ROLE: pl.String(),
    ROUTE: pl.String(),
    SCORE: pl.Float64(),
    DEGRADED: pl.Boolean(),
    FEATURE_AGE: pl.Float64(),
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FURTHEST_AHEAD = timedelta(days=1)


@dataclass(frozen=True)
class Traffic:
    """Every row's keys are in memory; its features are read only when asked for."""

    workspace: Workspace
    stored: Sequence[Partition]
    keys: pl.DataFrame

    def with_features(self, keys: pl.DataFrame, schema: Schema, fields: Sequence[Field]) -> pl.DataFrame:
        """One or more rows of `keys`, in the log's order, with `fields` as they were served."""
        keys = keys.sort(_PARTITION, _ROW)
        features = []
        for (index,), wanted in keys.select(_PARTITION, _ROW).group_by(_PARTITION, maintain_order=True):
            rows = partitions.scan(self.workspace, self.stored[index]).collect()[wanted[_ROW]]
            features.append(rows.select(conform(rows.schema, fields, schema, stored=True)))
        return keys.hstack(pl.concat(features))


def thinned(keys: pl.DataFrame, stride: int) -> pl.DataFrame:
    """The rows of every `stride`th partition: an even sample over time that spares reading the others."""
    kept = keys[_PARTITION].unique().sort().gather_every(stride)
    return keys.filter(pl.col(_PARTITION).is_in(kept.implode()))


def window_start(time: datetime, window: timedelta) -> datetime:
    return time - (time - EPOCH) % window


def read(workspace: Workspace, start: datetime, end: datetime | None = None) -> Traffic:
    """The rows served in [start, end). A request that was repeated counts once."""
    stored = logged(workspace, start, end)
    within = (pl.col(SERVED) >= start) & (pl.col(SERVED) < end if end else True)
    keys = _keys(workspace, stored).filter(within)
    shadow = (pl.col(ROLE) == "shadow").cast(pl.UInt64)
    return Traffic(workspace, stored, keys.filter((pl.col(ID).hash() ^ shadow).is_first_distinct()))


def first_served(workspace: Workspace, since: datetime) -> datetime | None:
    earliest: datetime | None = None
    candidates = sorted(
        ((max(min(p.first_time, p.created), since), p) for p in logged(workspace, since)), key=lambda c: c[0]
    )
    for soonest, partition in candidates:
        if earliest is not None and soonest >= earliest:
            break
        found = _keys(workspace, [partition]).filter(pl.col(SERVED) >= since).select(pl.min(SERVED)).item()
        earliest = min(filter(None, (earliest, found)), default=None)
    return earliest


def logged(workspace: Workspace, start: datetime, end: datetime | None = None) -> list[Partition]:
    """The partitions that may hold rows served in [start, end)."""
    table = tables.partitions.c
    by_own_time, by_logging = table.last_time >= start, table.created >= start
    if end is not None:
        by_own_time &= table.first_time < end
        by_logging &= table.created < end
    return partitions.where(workspace, partitions.PREDICTIONS, by_own_time | by_logging)


def _keys(workspace: Workspace, stored: Sequence[Partition]) -> pl.DataFrame:
    frames = [
        pl.read_parquet(workspace.files.local(p.path), columns=list(_KEY_TYPES), glob=False).cast(
            pl.Schema(_KEY_TYPES)
        )
        for p in stored
    ]
    sizes = np.array([frame.height for frame in frames], dtype=np.int64)
    owner = np.repeat(np.arange(len(frames)), sizes)
    logged_at = pl.lit(pl.Series([p.created for p in stored], dtype=TIME_TYPE).gather(owner))
    window, wait = workspace.config.monitoring.window, workspace.config.clicks.wait
    into_window = pl.duration(
        microseconds=pl.col(TIME).dt.epoch("us") % (window // timedelta(microseconds=1))
    )
    replayed = (logged_at >= pl.col(TIME) - into_window + window + wait) | (
        pl.col(TIME) > logged_at + _FURTHEST_AHEAD
    )
    return pl.concat(frames or [pl.DataFrame(schema=_KEY_TYPES)]).with_columns(
        pl.when(replayed).then(logged_at).otherwise(TIME).alias(SERVED),
        pl.Series(_PARTITION, owner),
        pl.Series(_ROW, np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]),
    )
