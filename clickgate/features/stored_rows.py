"""Recognises the rows of a file that are rows of the stored log.

A version must not be measured on rows that it was trained on. And a stored row that comes without its time
must not be joined as of the present, whose counts hold its own click.

Equal cells alone prove nothing, because the rows of some logs repeat by nature. So a file is taken to hold
stored rows only if clearly more of its rows equal a stored one than stored rows equal each other.
"""

import math
from datetime import datetime

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Schema
from clickgate.features import counts
from clickgate.features.published import published
from clickgate.features.tables.pieces import END
from clickgate.features.views import views
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import TIME_TYPE, column
from clickgate.objectives import objectives_of
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

_CELLS = "_cells"
_SAMPLE_ROWS = 1_000_000
"""About this many stored rows show how often rows repeat by nature."""
_MORE_THAN_NATURAL = 1.1
_Z = 4.0


def are_stored(
    storage: Storage, config: Config, frame: pl.DataFrame, schema: Schema, first: datetime, last: datetime
) -> pl.Series:
    """Marks the rows of `frame` that the log holds from `first` through `last`.

    Where the log has been cleared, nothing can be compared, and every row of that time is marked.
    """
    rows = _with_time_column(frame)
    found = _times_in_log(storage, config, rows, rows[TIME].is_null(), schema, first, last)
    if (within := rows[TIME].is_between(first, last).fill_null(False)).any():
        span = rows.filter(within).select(pl.min(TIME), pl.max(TIME).alias("last")).row(0)
        found = found.fill_null(_times_in_log(storage, config, rows, within, schema, *span))
        oldest = min((p.first_time for p in partitions.stored(storage.ledger, partitions.LOG)), default=END)
        return found.is_not_null() | (within & (rows[TIME] < oldest))
    return found.is_not_null()


def with_stored_times(storage: Storage, config: Config, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Give each row that has no time, and is in the stored log, the time of its first copy there."""
    rows, counted = _with_time_column(frame), [view for view in views(schema) if view.ttl]
    if not counted or not rows[TIME].has_nulls():
        return frame
    # Counts hold for a window and look back over another, so older rows are not in them.
    state, now = published(storage.ledger), storage.now()
    since = min(state.present(v, now) - 2 * v.ttl - counts.delay(v) for v in counted if v.ttl)
    found = _times_in_log(storage, config, rows, rows[TIME].is_null(), schema, since, END)
    return rows.with_columns(rows[TIME].fill_null(found)) if found.count() else frame


def _with_time_column(frame: pl.DataFrame) -> pl.DataFrame:
    return frame if TIME in frame.columns else frame.with_columns(pl.lit(None, TIME_TYPE).alias(TIME))


def _times_in_log(
    storage: Storage,
    config: Config,
    rows: pl.DataFrame,
    asked: pl.Series,
    schema: Schema,
    first: datetime,
    last: datetime,
) -> pl.Series:
    """For each `asked` row, the first time from `first` through `last` at which the log holds it.

    The asked rows all have a time, which must then be equal too, or none has. A row's own label is not
    compared, since the time found would then give the label away.
    """
    nothing, ours = rows[TIME].clear(rows.height), rows.filter(asked)
    fields = [field for field in schema.log_fields if ours[field.name].count()]
    stored = partitions.stored(storage.ledger, partitions.LOG, since=first, until=last) if fields else []
    if not stored:
        return nothing
    have_times = bool(ours[TIME].count())
    cells = pl.struct(*(column(f.name) for f in fields), *[TIME][:have_times]).hash().alias(_CELLS)
    label = objectives_of(schema).main.column
    ours = ours.select(cells, label if label in ours.columns else pl.lit(None, pl.Float32).alias(label))
    # Sampled by the cells, so that equal rows stay together.
    sampled = pl.col(_CELLS) % math.ceil(sum(partition.rows for partition in stored) / _SAMPLE_ROWS) == 0
    theirs = pl.concat(
        scan_as(storage, config, [partition], schema, fields)
        .filter(pl.col(TIME).is_between(first, last))
        .select(cells, label, TIME)
        .filter(sampled | pl.col(_CELLS).is_in(ours[_CELLS].implode()))
        .collect()
        for partition in stored
    )
    sample = theirs.filter(sampled)[_CELLS]
    if schema.columns.impressions:  # One line of a report is stored as several equal rows.
        sample = sample.rle().struct.field("value")
    natural = int(sample.is_duplicated().sum()) / max(len(sample), 1)
    if not _holds_copies(ours, theirs, label, natural, have_times):
        return nothing
    earliest = theirs.group_by(_CELLS).agg(pl.min(TIME))
    wanted = rows.select(pl.when(asked).then(cells).alias(_CELLS))
    return wanted.join(earliest, on=_CELLS, how="left", maintain_order="left")[TIME]


def _holds_copies(ours: pl.DataFrame, theirs: pl.DataFrame, label: str, natural: float, timed: bool) -> bool:
    """Whether `ours` holds copies of stored rows, and not just rows that happen to equal some.

    `natural` is the share of the stored rows that equal another, and so of new rows that would.
    """
    matched = ours.join(theirs, on=_CELLS, how="semi")
    share, error = matched.height / ours.height, math.sqrt(natural * (1 - natural) / ours.height)
    if share <= _MORE_THAN_NATURAL * natural + _Z * error:
        return False
    if timed:
        return True
    # The same ads may be shown to the same users again. Then the cells agree, but the labels do not.
    labelled = matched.drop_nulls(label)
    if labelled.is_empty():
        return share > 0.5
    differing, by_chance = (
        one.join(theirs, on=[_CELLS, label], how="anti").height
        for one in (labelled, labelled.with_columns(pl.col(label).shuffle(0)))
    )
    return differing <= by_chance * (1 + natural) / 2
