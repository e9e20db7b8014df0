"""A served row keeps the features that it was served, so that a later delivery cannot change what it shows.

The service notes with each row the feature views that it read. A view's name is a digest of its definition,
so a kept value is used only for as long as its field is defined as it was.
"""

from collections.abc import Mapping

import polars as pl

from clickgate.config.schema import Field, Schema
from clickgate.ingestion.values.cells import conform

VIEWS = "_views"
"""The column that names those views, between commas. It is null for a row whose reply was degraded."""


def served_fields(schema: Schema) -> tuple[Field, ...]:
    """What to read of a logged row so that it keeps its features: the store's fields, and `VIEWS`."""
    return (*schema.store_fields, Field(VIEWS, "categorical")) if schema.store_fields else ()


def served_features(found: Mapping[str, pl.DataType], schema: Schema) -> list[pl.Expr]:
    """Select `VIEWS` and the store's fields, if rows with the columns `found` have kept them."""
    if VIEWS not in found or not schema.store_fields:
        return []
    own = dict(schema.log_fields)
    kept = [field for field in schema.store_fields if field.name not in own]
    return [pl.col(VIEWS), *conform(found, kept, schema, stored=True)]
