"""The simulator's rows in the form in which they are stored."""

import polars as pl

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT, Schema
from clickgate.ingestion.values.cells import conform


def as_stored(raw: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    reserved: dict[str, str | pl.Expr] = {
        ID: "impression_id",
        TIME: "time",
        LABEL: pl.col("click").cast(pl.Float32),
        WEIGHT: pl.lit(1, pl.Float32),
    }
    return raw.select(*conform(raw.schema, schema.log_fields, schema), **reserved)
