"""Gives served rows the positions at which `/feedback` said that they were shown."""

import polars as pl

from clickgate.config.schema import Schema
from clickgate.ingestion.values.cells import column, conform

POSITION = "_position"
"""The column that holds a reported position, as text."""


def placed(rows: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """`rows` without `POSITION`, which has replaced their `columns.position` wherever it is not missing."""
    fields = [field for field in schema.columns.fields if field.name == schema.columns.position]
    if not fields or POSITION not in rows.columns or not rows[POSITION].count():
        return rows.drop(POSITION, strict=False)
    name = fields[0].name
    reported = rows[POSITION].to_frame(name).select(conform({name: pl.String()}, fields, schema)).to_series()
    rows = rows.drop(POSITION).with_columns(conform(rows.schema, fields, schema, stored=True))
    return rows.with_columns(pl.coalesce(reported, column(name)).alias(name))
