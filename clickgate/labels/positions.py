"""Gives served rows the positions at which `/feedback` said that they were shown."""

import polars as pl

from clickgate.config.schema import ID, Schema
from clickgate.ingestion.values.cells import column, conform

POSITION = "_position"
"""The column that holds a reported position, as text."""


def placed(rows: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """`rows` without `POSITION`, which has replaced their `columns.position` wherever it is not missing."""
    fields = schema.columns.position_fields
    if not fields or POSITION not in rows.columns or not rows[POSITION].count():
        return rows.drop(POSITION, strict=False)
    name = fields[0].name
    reported = rows[POSITION].to_frame(name).select(conform({name: pl.String()}, fields, schema)).to_series()
    rows = rows.drop(POSITION).with_columns(conform(rows.schema, fields, schema, stored=True))
    return rows.with_columns(pl.coalesce(reported, column(name)).alias(name))


def moved(stored: pl.LazyFrame, reports: pl.DataFrame, schema: Schema) -> pl.Series:
    """The ids of the `stored` rows for which `reports` have another position."""
    fields, reported = schema.columns.position_fields, reports[ID, POSITION].drop_nulls()
    if not (fields and reported.height):
        return reported[ID].clear()
    rows = stored.select(ID, *conform(stored.collect_schema(), fields, schema, stored=True)).collect()
    rows, name = rows.join(reported, on=ID), fields[0].name
    return rows[ID].filter(placed(rows, schema)[name].ne_missing(rows[name]))
