"""Divides the stored log, in time, into training, validation and holdout. A timestamp is never divided."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME, Field, Schema
from clickgate.config.split import Split
from clickgate.config.values import MICROSECOND, Frozen
from clickgate.errors import InputError
from clickgate.features.selection import are_picked, fields_to_pick_by
from clickgate.ingestion.stored import stored_settings
from clickgate.ingestion.stored.fields import scan_as
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.storage import extents, partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_EARLIEST = datetime.min.replace(tzinfo=UTC)
_DEFAULT_SHARE = 0.1
_SMALL_HOLDOUT_ROWS = 10_000
"""To reach this many rows, a default holdout may take a fifth of the log instead of a tenth."""
_RATE_ROWS = 100_000
_PAIRED_DEVIATION = 0.05
"""On n rows at click rate p, two trainings' AUCs differ by a standard error of this / √(n p (1 − p))."""
_STANDARD_ERRORS = 1.645 + 1.282
"""That many must fit into the margin: 95% confidence, and 90% power."""


class Boundaries(Frozen):
    """Each part runs up to the start of the next; the holdout runs to the end of the log."""

    train_from: datetime
    validation_from: datetime
    holdout_from: datetime
    last_partition: int
    """Partitions committed after this one are left out, however old their rows."""


def choose_boundaries(
    storage: Storage,
    config: Config,
    since: datetime | None = None,
    *,
    onset: datetime | None = None,
    seen_through: datetime | None = None,
) -> Boundaries:
    """Choose where each part begins. The same stored rows, settings and arguments give the same result.

    Shares are of the rows from `onset` on. The holdout begins after `seen_through`, if any row does: the
    gate could not use rows that a rival has seen, so the challenger may as well learn them.
    """
    stored = partitions.stored(storage.ledger, partitions.LOG)
    if not stored:
        raise InputError("No logs are stored yet. Store some with `clickgate ingest FILE`.")
    stored_settings.require(storage, config, partitions.LOG)
    settings, newest = config.split, max(partition.last_time for partition in stored)
    since = since or (newest - settings.window if settings.window else min(p.first_time for p in stored))
    stamps = _newest_stamps(storage, config.split, stored, since)
    if stamps.height < 3:
        raise InputError(
            f"The rows to train on have {stamps.height} distinct times; training, validation and holdout "
            "each need one of their own. Ingest a longer stretch of the log, or widen split.window."
        )
    total = rows_since(storage, max(since, onset or since))
    if settings.holdout is None:
        small = 0 if onset else min(0.2 * total, _SMALL_HOLDOUT_ROWS)  # rows since an onset are too precious
        most = min(max(_DEFAULT_SHARE * total, small), settings.max_rows)
        enough = int((stamps["rows"].cum_sum(reverse=True) >= rows_for_margin(storage, config)).sum()) - 1
        holdout = max(_cut(stamps, most, earliest=2), enough)
    else:
        holdout = _cut(stamps, _rows_in(storage, config.split, "holdout", newest, total), earliest=2)
    if seen_through and seen_through < newest:
        holdout = max(holdout, int((stamps[TIME] <= seen_through).sum()))
    wanted = _rows_in(storage, config.split, "validation", stamps[TIME][holdout - 1], total)
    validation = _cut(stamps[:holdout], wanted, earliest=1)
    _refuse_long_durations(storage, config, since, stamps[TIME][validation])
    return Boundaries(
        train_from=_first_time(storage, stored, since),
        validation_from=stamps[TIME][validation],
        holdout_from=stamps[TIME][holdout],
        last_partition=stored[-1].number,
    )


def rows_for_margin(storage: Storage, config: Config) -> int:
    """The size of a holdout on which a retrained model as good as the champion passes nine times in ten."""
    if config.gate.measure != "auc":  # its noise depends on how the rows fall to users
        return config.split.max_rows
    newest = _newest(partitions.stored(storage.ledger, partitions.LOG), _RATE_ROWS)
    objective = objectives_of(config.log_schema).main
    labels = picked_rows(storage, config, newest, config.log_schema, []).select(objective.column).collect()
    count = max(objective.task.evidence(labels.to_series().to_numpy()), 1)
    rarer, stored = count / max(labels.height, 1), sum(partition.rows for partition in newest)
    for_margin = (_STANDARD_ERRORS * _PAIRED_DEVIATION / config.gate.margin) ** 2 / max(1 - rarer, 0.5)
    return math.ceil(max(for_margin, 2 * config.gate.min_clicks) / (count / stored))


def leaves_a_holdout(storage: Storage, config: Config, seen_through: datetime) -> bool:
    """Whether the rows after a time are enough to compare two models on: half of a usual holdout."""
    usual = rows_since(storage, choose_boundaries(storage, config).holdout_from)
    return 2 * rows_since(storage, seen_through + MICROSECOND) >= min(usual, rows_for_margin(storage, config))


def rows_set_aside(storage: Storage, split: Split, total: int) -> float:
    """About how many of the newest `total` rows go to validation and the holdout."""
    holdout, end = split.holdout, extents.newest_time(storage.ledger, partitions.LOG)
    if end is None:
        return 0
    before = end - holdout if isinstance(holdout, timedelta) else end
    return _rows_in(storage, split, "holdout", end, total) + _rows_in(
        storage, split, "validation", before, total
    )


def rows_since(storage: Storage, since: datetime) -> int:
    stored = partitions.stored(storage.ledger, partitions.LOG, since=since)
    straddling = (partitions.scan(storage, p) for p in stored if p.first_time < since)
    earlier = sum(rows.select((pl.col(TIME) < since).sum()).collect().item() for rows in straddling)
    return int(sum(p.rows for p in stored) - earlier)


def partitions_within(ledger: Ledger, boundaries: Boundaries) -> list[Partition]:
    """The partitions that training and validation read."""
    stored = partitions.stored(
        ledger, partitions.LOG, since=boundaries.train_from, until=boundaries.holdout_from - MICROSECOND
    )
    return [partition for partition in stored if partition.number <= boundaries.last_partition]


def rows_between(
    storage: Storage,
    config: Config,
    stored: Sequence[Partition],
    schema: Schema,
    first: datetime,
    last: datetime,
    events: Events | None = None,
    *,
    as_served: bool = True,
) -> pl.DataFrame:
    """The labelled rows from `first` to `last` that `training.where` picks, sorted by time and then by id.

    A caller that reads many stretches gives the `events`, so that they are surveyed once.
    Without `as_served`, served rows leave the features that they have kept behind, and have them joined anew.
    """
    overlapping = [p for p in stored if p.last_time >= first and p.first_time <= last] or stored[:1]
    rows = picked_rows(storage, config, overlapping, schema, schema.log_fields, as_served=as_served)
    rows = rows.filter(pl.col(TIME).is_between(first, last)).sort(TIME, ID)
    return (events or Events.of(storage, schema, first)).label(rows.collect())


def picked_rows(
    storage: Storage,
    config: Config,
    stored: Sequence[Partition],
    schema: Schema,
    fields: Sequence[Field],
    *,
    as_served: bool = False,
) -> pl.LazyFrame:
    """As `scan_as`, but only the rows that `training.where` picks."""
    rows = scan_as(storage, config, stored, schema, fields, as_served=as_served)
    if config.where_schema is None:
        return rows
    # They are read apart, since `schema` may be an older version's, which reads the same columns otherwise.
    read = scan_as(storage, config, stored, config.log_schema, fields_to_pick_by(config)).collect()
    return rows.collect().filter(are_picked(config, read)).lazy()


def rows_by_time(storage: Storage, stored: Sequence[Partition]) -> pl.DataFrame:
    """Each distinct `_time`, in order, with its count of `rows`."""
    times = pl.concat(partitions.scan(storage, partition).select(TIME) for partition in stored)
    runs = times.collect()[TIME].sort().rle().struct.unnest()
    return runs.select(pl.col("value").alias(TIME), rows=pl.col("len").cast(pl.Int64))


def _newest(stored: Sequence[Partition], rows: int) -> list[Partition]:
    """The partitions that hold the newest `rows` or more, and at least three distinct times."""
    count, starts = 0, set()
    for partition in sorted(stored, key=lambda partition: partition.first_time, reverse=True):
        count += partition.rows
        starts.add(partition.first_time)
        if count > rows and len(starts) >= 3:
            break
    return [partition for partition in stored if partition.last_time >= min(starts)]


def _newest_stamps(
    storage: Storage, split: Split, stored: Sequence[Partition], since: datetime
) -> pl.DataFrame:
    """`rows_by_time` as far back as validation can begin, so that the cost does not grow with history."""
    recent = [partition for partition in stored if partition.last_time >= since] or stored[:1]
    newest = _newest(recent, 3 * split.max_rows)
    left_out = [partition.last_time + MICROSECOND for partition in set(recent) - set(newest)]
    return rows_by_time(storage, newest).filter(pl.col(TIME) >= max([since, *left_out]))


def _first_time(storage: Storage, stored: Sequence[Partition], since: datetime) -> datetime:
    times = [partition.first_time for partition in stored if partition.first_time >= since]
    if straddling := [p for p in stored if p.first_time < since <= p.last_time]:
        times.append(rows_by_time(storage, straddling).filter(pl.col(TIME) >= since)[TIME][0])
    return min(times)


def _rows_in(
    storage: Storage, split: Split, part: Literal["validation", "holdout"], last: datetime, total: int
) -> float:
    """The rows that the setting asks for, if the part ends at `last`."""
    size = getattr(split, part) or _DEFAULT_SHARE
    if isinstance(size, timedelta):
        start = last - min(size, last - _EARLIEST)
        return min(
            rows_since(storage, start + MICROSECOND) - rows_since(storage, last + MICROSECOND),
            split.max_rows,
        )
    return min(size * total, split.max_rows)


def _refuse_long_durations(
    storage: Storage, config: Config, since: datetime, validation_from: datetime
) -> None:
    settings = config.split
    timed = [name for name in ("validation", "holdout") if isinstance(getattr(settings, name), timedelta)]
    if timed and not config.columns.time:
        raise InputError(f"split.{timed[0]} is a duration, but this log has no time column. Give a share.")
    if timed and (aside := rows_since(storage, validation_from)) > 0.8 * (
        total := rows_since(storage, since)
    ):
        raise InputError(
            f"split.{' and split.'.join(timed)} would leave {total - aside:,} of {total:,} rows to train on. "
            "Give a shorter duration, or ingest a longer stretch of the log."
        )


def _cut(stamps: pl.DataFrame, wanted: float, earliest: int) -> int:
    """The index of the timestamp from which on the rows come closest to `wanted`."""
    from_here_on = stamps["rows"].cum_sum(reverse=True)
    return max(int((from_here_on - wanted).abs().arg_min() or 0), earliest)
