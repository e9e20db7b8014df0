"""The order in which a row gets its fields. Training, `predict` and the service all follow it.

A key may be derived or come from a side table, and an expression may read a feature, so there may be several
rounds of computing expressions and looking features up.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import polars as pl

from clickgate.config.schema import TIME, Derived, Field, Schema
from clickgate.errors import InputError
from clickgate.features.views import KEY_SEPARATOR, View, views
from clickgate.ingestion.values.cells import TIME_TYPE, column, conform

_NO_PLANNING = pl.QueryOptFlags.none()
"""On a request's few rows, optimising the query would take longer than running it."""

LookUp = Callable[[pl.DataFrame, Sequence[View]], pl.DataFrame]
"""A function that adds the fields of some views to a frame."""


class Stage(NamedTuple):
    """One round: the `derived` fields are computed first, and then the `views` are looked up."""

    derived: tuple[Field, ...]
    views: tuple[View, ...]


def stages(schema: Schema, wanted: Iterable[str] | None = None) -> list[Stage]:
    """Return the rounds that give a row all its fields, or only the `wanted` ones."""
    names = schema.sources(dict(schema.row_fields) if wanted is None else wanted)
    derived = [field for field in schema.derived_fields if field.name in names]
    waiting = [view for view in views(schema) if names & dict(view.fields).keys()]
    found = []
    while derived or waiting:
        unknown = {field.name for view in waiting for field in view.fields}
        stage = Stage(
            tuple(field for field in derived if not schema.sources([field.name]) & unknown),
            tuple(view for view in waiting if not schema.sources(view.keys) & unknown),
        )
        found.append(stage)
        derived = [field for field in derived if field not in stage.derived]
        waiting = [view for view in waiting if view not in stage.views]
    return found


def complete(
    frame: pl.DataFrame, schema: Schema, now: datetime, look_up: LookUp, wanted: Iterable[str] | None = None
) -> pl.DataFrame:
    """Add all derived and looked-up fields, or the `wanted` ones, to a frame of the log's fields."""
    for stage in stages(schema, wanted):
        frame = frame.with_columns(derive(frame, schema, stage.derived, now)) if stage.derived else frame
        frame = look_up(frame, stage.views) if stage.views else frame
    return frame


def inputs_of(schema: Schema, fields: Sequence[Field]) -> list[Field]:
    """Return the fields of the log and of the store that these derived fields read."""
    needed = Derived.needed(schema.derived, dict(fields))
    reads = {read for derived in needed.values() for read in derived.reads} - needed.keys()
    return [field for field in schema.row_fields if field.name in reads]


def time_names_of(schema: Schema, fields: Sequence[Field]) -> set[str]:
    """Return the names by which these derived fields read a row's time."""
    return {
        name for derived in Derived.needed(schema.derived, dict(fields)).values() for name in derived.time
    }


def derivation(rows: pl.LazyFrame, schema: Schema, fields: Sequence[Field]) -> pl.LazyFrame:
    """Return the query for the derived `fields`, over rows that hold `inputs_of` and `time_names_of` them."""
    computed = rows.sql(Derived.query(Derived.needed(schema.derived, dict(fields))))
    return computed.select(conform(computed.collect_schema(), fields, schema))


def run(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="in-memory", optimizations=_NO_PLANNING)


def derive(frame: pl.DataFrame, schema: Schema, fields: Sequence[Field], now: datetime) -> pl.DataFrame:
    """Compute the derived `fields`. An expression reads `now` as the time of a row that has none."""
    present = pl.lit(now, TIME_TYPE)
    time = pl.col(TIME).fill_null(present) if TIME in frame.columns else present
    rows = frame.lazy().select(
        pl.int_range(pl.len()).alias(TIME),  # so that an expression which reads no column has its rows
        *conform(frame.schema, inputs_of(schema, fields), schema, stored=True),
        *(time.alias(name) for name in time_names_of(schema, fields)),
    )
    try:
        return run(derivation(rows, schema, fields))
    except pl.exceptions.PolarsError as error:
        for field in fields if fields[1:] else ():
            derive(frame, schema, [field], now)
        reason = str(error).partition("\n")[0]
        raise InputError(f"derived.{fields[0].name} cannot be computed for some rows: {reason}") from None


def key_of(view: View) -> pl.Expr:
    """Return the expression for a row's key in `view`. The key is null if any of its parts is."""
    parts = [column(name) for name in view.keys]
    return pl.concat_str(parts, separator=KEY_SEPARATOR) if parts[1:] else parts[0]
