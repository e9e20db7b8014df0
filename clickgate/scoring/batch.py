"""Scores a file with the features that its rows had at their own times."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE, Schema
from clickgate.features.store import FeatureStore
from clickgate.ingest.reading import read_for_scoring
from clickgate.ingest.values.cells import conform
from clickgate.scoring.model import CompiledModel


def score_file(
    config: Config,
    features: FeatureStore,
    model: CompiledModel,
    file: str | Path,
    *,
    as_served: bool,
    prepare: Callable[[Iterator[pl.DataFrame]], Iterator[pl.DataFrame]] = iter,
) -> Iterator[pl.DataFrame]:
    """Joined rows with their `_score`. `as_served` holds the position fixed, as the service does.

    `prepare` may change the file's chunks before they are joined.
    """
    schema, position = model.schema, config.serving.position

    def scored(rows: pl.DataFrame) -> pl.DataFrame:
        joined = features.join(at_position(rows, schema, position) if as_served else rows, schema)
        return joined.with_columns(pl.Series(SCORE, model.score(joined)))

    chunks = read_for_scoring(file, config, schema, to_measure=not as_served)
    return features.workers_for(schema).map(scored, prepare(chunks))


def score_chunks(
    features: FeatureStore, model: CompiledModel, chunks: Iterable[pl.DataFrame], position: int | str | None
) -> Iterator[pl.DataFrame]:
    """Join each chunk's features, and add its `_score`. A `position` is held fixed, as the service does."""
    schema = model.schema

    def scored(rows: pl.DataFrame) -> pl.DataFrame:
        joined = features.join(rows if position is None else at_position(rows, schema, position), schema)
        return joined.with_columns(pl.Series(SCORE, model.score(joined)))

    return features.workers_for(schema).map(scored, chunks)


def at_position(rows: pl.DataFrame, schema: Schema, position: int | str) -> pl.DataFrame:
    """`rows` with `columns.position`, if there is one, set to `position`."""
    held = [field for field in schema.columns.fields if field.name == schema.columns.position]
    rows = rows.with_columns(pl.lit(str(position)).alias(field.name) for field in held)
    return rows.with_columns(conform(rows.schema, held, schema))
