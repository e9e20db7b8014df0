"""Scores chunks of rows with the features that they had at their own times."""

from collections.abc import Iterable, Iterator

import polars as pl

from clickgate.config.schema import Schema
from clickgate.features.store import FeatureStore
from clickgate.ingestion.values.cells import conform
from clickgate.scoring.model import CompiledModel


def score_chunks(
    features: FeatureStore, model: CompiledModel, chunks: Iterable[pl.DataFrame], position: int | str | None
) -> Iterator[pl.DataFrame]:
    """Join each chunk's features, and add `score_column` for each objective.

    A `position` is held fixed, as the service does.
    """
    schema = model.schema

    def scored(rows: pl.DataFrame) -> pl.DataFrame:
        joined = features.join(rows if position is None else at_position(rows, schema, position), schema)
        scores = model.score_objectives(joined)
        return joined.with_columns(pl.Series(one.score_column, scores[one.name]) for one in model.objectives)

    return features.workers_for(schema).map(scored, chunks)


def at_position(rows: pl.DataFrame, schema: Schema, position: int | str) -> pl.DataFrame:
    """`rows` with `columns.position`, if there is one, set to `position`."""
    held = schema.columns.position_fields
    rows = rows.with_columns(pl.lit(str(position)).alias(field.name) for field in held)
    return rows.with_columns(conform(rows.schema, held, schema))


def held_position(schema: Schema, position: int | str) -> pl.DataFrame:
    """One row with `columns.position` set to `position`, or an empty frame if there is no such column."""
    return at_position(pl.DataFrame({"": [0]}), schema, position).drop("")
