"""Decides which rows keep the features that they were served, and which have them joined."""

import polars as pl

from clickgate.config.schema import TIME, Schema
from clickgate.features.views import View, views
from clickgate.ingestion.stored.as_served import VIEWS
from clickgate.ingestion.values.cells import column
from clickgate.storage import batches, partitions
from clickgate.storage.ledger import Ledger


def was_served(view: View) -> pl.Expr:
    return pl.col(VIEWS).str.contains(f",{view.name},", literal=True).fill_null(False)


def only_sound_values(ledger: Ledger, rows: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Blank the kept values of a view that is now defined otherwise, or that read a removed side table."""
    for view in views(schema):
        kinds = [*map(partitions.side_table, view.side_tables if view.rolling else [view.entity])]
        for batch in batches.newest(ledger, status="removed", kind=kinds) if kinds else ():
            if not batch.removals[-1].by_its_table:
                is_wrong = pl.col(TIME).is_between(batch.created, batch.removals[-1].time)
                without = pl.col(VIEWS).str.replace(f",{view.name},", ",", literal=True)
                rows = rows.with_columns(pl.when(is_wrong).then(without).otherwise(VIEWS).alias(VIEWS))
        kept = (name for name, _ in view.fields if name not in dict(schema.log_fields))
        rows = rows.with_columns(pl.when(was_served(view)).then(column(name)).alias(name) for name in kept)
    return rows
