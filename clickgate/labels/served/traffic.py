"""Reads the prediction log, one span of time at a time.

A row belongs to the window of its own time. A replayed row, logged after that window had closed or
more than a day ahead of it, belongs to the window in which it was logged: so none is ever passed over.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, SCORE, TIME, Field, Schema
from clickgate.ingestion.stored import unread
from clickgate.ingestion.stored.two_streams import LOGGED
from clickgate.ingestion.stored.unread import UNREAD
from clickgate.ingestion.values.cells import TIME_TYPE, column, conform
from clickgate.labels.database import FRAME_ROWS, Database, clear_spilled, combined
from clickgate.labels.gaps import EPOCH
from clickgate.labels.positions import placed
from clickgate.storage import partitions
from clickgate.storage.frame_size import bytes_in_memory
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

VERSION, ROLE, ROUTE, DEGRADED, FEATURE_AGE = "_version", "_role", "_route", "_degraded", "_feature_age"
UNIT = "_unit"
PROPENSITY = "_propensity"
DRAW, CHANCE, VALUE, MULTIPLIER, RETURNED = "_draw", "_chance", "_value", "_multiplier", "_returned"
"""Only the partitions of requests that explored have these columns. They hold every candidate of a request,
under one `DRAW`, and those that were not `RETURNED` are no traffic."""
SERVED = "_served"
"""The column of the time that decides a row's window."""
PRESUMED = "_presumed"
"""A column of a stored window. It is true if the row counts as shown without a report, by `clicks.shown`."""
BLOCK_ROWS = 10_000
"""Samples are made of whole blocks of a partition's rows, so that the others need not be read."""

PLACE = "_place"
"""Where a row is stored: its partition's index times `PLACES`, plus its own index there."""
PLACES = 10**9
_STORED_KEYS = {
    ID: pl.String(),
    TIME: TIME_TYPE,
    VERSION: pl.String(),
    ROLE: pl.String(),
    ROUTE: pl.String(),
    SCORE: pl.Float64(),
    DEGRADED: pl.Boolean(),
    FEATURE_AGE: pl.Float64(),
}
KEYS = pl.Schema({**_STORED_KEYS, LOGGED: TIME_TYPE, SERVED: TIME_TYPE, PLACE: pl.Int64()})
FURTHEST_AHEAD = timedelta(days=1)
_FOLDER = "joining"


class Stream(NamedTuple):
    """The rows that one version scored in one role."""

    version: str
    role: str
    rows: int
    first: datetime
    last: datetime
    degraded: float
    """The share that was scored without some features."""
    feature_age: float | None
    """The 10th percentile of the features' age in seconds, since a rare entity's counts are always old."""


@dataclass(frozen=True)
class Traffic:
    """The rows served in a span. The table `served` has their keys; features are read when asked for."""

    storage: Storage
    config: Config
    stored: Sequence[Partition]
    database: Database

    @cached_property
    def streams(self) -> list[Stream]:
        """The streams: champions, then canaries, then shadows, and of each the one that served last first."""
        found = self.database.frame("""
            SELECT _version, _role, count(*), min(_served), max(_served), avg(_degraded::INT),
                approx_quantile(_feature_age, 0.1)
            FROM served GROUP BY _version, _role
            ORDER BY list_position(['champion', 'canary', 'shadow'], _role), max(_served) DESC, _version
        """)
        return [Stream(*row) for row in found.rows()]

    @property
    def impressions(self) -> int:
        return sum(stream.rows for stream in self.streams if stream.role != "shadow")

    def sample(self, streams: Sequence[Stream], rows: int, *, labelled: bool = False) -> pl.DataFrame:
        """Keys of `streams`, spread evenly over the log: all of them, or between `rows` and twice as many.

        Rows scored without some features are left out, or its outage would pass for drift.
        `labelled` takes only those in the table `shown`, and adds their `_label` and `_position`.
        """
        wanted = f"""
            SELECT *, _place // {BLOCK_ROWS} AS block
            FROM served {"JOIN (SELECT _id, _label, _position FROM shown) USING (_id)" if labelled else ""}
            WHERE NOT _degraded AND list_contains($streams, _role || ' ' || _version)
        """
        names = [f"{stream.role} {stream.version}" for stream in streams]
        blocks = self.database.frame(
            f"SELECT block, count(*) AS n FROM ({wanted}) GROUP BY block ORDER BY block", streams=names
        )
        kept = blocks["block"].gather_every(max(int(blocks["n"].sum()) // rows, 1)).to_list()
        return self.database.frame(
            f"SELECT * EXCLUDE (block) FROM ({wanted}) WHERE block IN (SELECT unnest($kept::BIGINT[]))"
            " ORDER BY _place",
            streams=names,
            kept=kept,
        )

    def with_features(
        self, keys: pl.DataFrame, schema: Schema, fields: Sequence[Field], most_bytes: int | None = None
    ) -> pl.DataFrame:
        return with_features(self.storage, self.stored, keys, schema, fields, most_bytes)


def with_features(
    storage: Storage,
    stored: Sequence[Partition],
    keys: pl.DataFrame,
    schema: Schema,
    fields: Sequence[Field],
    most_bytes: int | None = None,
) -> pl.DataFrame:
    """One or more rows of keys, in the log's order, with `fields` as they were served, and `UNREAD`.

    A field that the serving version did not read is taken from what the request sent.
    A position that the keys bring replaces the request's.
    If the rows would take over `most_bytes`, only a random share of them is given.
    """
    keys, place = keys.sort(PLACE), pl.col(PLACE)
    runs = keys.with_columns(_run=(place.diff().fill_null(0) > BLOCK_ROWS).cum_sum())
    features, size, step = [], 0, 1
    for _, run in runs.group_by("_run", maintain_order=True):
        index, first = divmod(run.item(0, PLACE), PLACES)
        wanted = run[PLACE] - run.item(0, PLACE)
        scan = partitions.scan(storage, stored[index])
        found = scan.collect_schema()
        pairs = pl.col(UNREAD) if UNREAD in found else pl.lit(None, unread.PAIRS).alias(UNREAD)
        scan = scan.select(ID, pairs, *(column(field.name) for field in fields if field.name in found))
        rows = scan.slice(first, wanted[-1] + 1).collect()[wanted]
        if new := [field for field in fields if field.name not in found]:
            rows = rows.with_columns(unread.unpacked(rows[UNREAD], [field.name for field in new]))
            rows = rows.with_columns(conform(rows.schema, new, schema))
        rows = rows.select(UNREAD, *conform(rows.schema, fields, schema, stored=True))
        features.append(run.drop("_run").hstack(rows).filter(place.hash() % step == 0))
        if most_bytes and (size := size + bytes_in_memory(features[-1])) > most_bytes:
            step *= 2
            features = [some.filter(place.hash() % step == 0) for some in features]
            size = sum(map(bytes_in_memory, features))
    return placed(pl.concat(features), schema)


@contextmanager
def traffic_lock(storage: Storage) -> Iterator[None]:
    """Take the lock that anyone must hold who reads or merges the prediction log."""
    with storage.ledger.lock("monitor"):
        clear_spilled(storage, _FOLDER)
        yield


def window_start(time: datetime, window: timedelta) -> datetime:
    return time - (time - EPOCH) % window


def read(storage: Storage, config: Config, start: datetime, end: datetime | None = None) -> Traffic:
    """The rows served in [start, end). A request that was repeated counts once."""
    stored, database = logged(storage.ledger, start, end), Database(storage, _FOLDER)
    within = (pl.col(SERVED) >= start) & (pl.col(SERVED) < end if end else True)
    database.create(
        "served", KEYS, (frame.filter(within)[KEYS.names()] for frame in keys(storage, config, stored))
    )
    database.run("""
        DELETE FROM served USING (
            SELECT _id, _role = 'shadow' AS shadow, min(_place) AS earliest
            FROM served GROUP BY ALL HAVING count(*) > 1
        ) repeated
        WHERE served._id = repeated._id AND (_role = 'shadow') = shadow AND _place > earliest
    """)
    return Traffic(storage, config, stored, database)


def first_served(storage: Storage, config: Config, since: datetime) -> datetime | None:
    earliest: datetime | None = None
    candidates = sorted(
        ((max(min(p.first_time, p.created), since), p) for p in logged(storage.ledger, since)),
        key=lambda c: c[0],
    )
    for soonest, partition in candidates:
        if earliest is not None and soonest >= earliest:
            break
        [rows] = keys(storage, config, [partition])
        found = rows.filter(pl.col(SERVED) >= since).select(pl.min(SERVED)).item()
        earliest = min(filter(None, (earliest, found)), default=None)
    return earliest


def logged(ledger: Ledger, start: datetime, end: datetime | None = None) -> list[Partition]:
    """The partitions that may hold rows served in [start, end)."""
    return partitions.touching(ledger, partitions.PREDICTIONS, start, end)


def keys(storage: Storage, config: Config, stored: Sequence[Partition]) -> Iterator[pl.DataFrame]:
    """What the service notes about each row, without its features; and `_logged` and `_served`."""

    def of_partition(index: int, partition: Partition) -> pl.DataFrame:
        scan = partitions.scan(storage, partition)
        noted = (pl.col(name).cast(kind) for name, kind in _STORED_KEYS.items())
        found, place = scan.collect_schema(), (pl.int_range(pl.len()) + index * PLACES).alias(PLACE)
        rows = scan.with_columns(place).filter(RETURNED if RETURNED in found else True)
        return rows.select(*noted, partitions.logged_at(partition, found), PLACE).collect()

    window, wait = config.monitoring.window, config.clicks.wait
    time, written = pl.col(TIME), pl.col(LOGGED)
    into_window = pl.duration(microseconds=time.dt.epoch("us") % (window // timedelta(microseconds=1)))
    replayed = (written >= time - into_window + window + wait) | (time > written + FURTHEST_AHEAD)
    for frame in combined((of_partition(*numbered) for numbered in enumerate(stored)), FRAME_ROWS):
        yield frame.with_columns(pl.when(replayed).then(written).otherwise(time).alias(SERVED))
