"""Scores a file with the features that its rows had at their own times."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE
from clickgate.features.store import FeatureStore
from clickgate.logs.cells import conform
from clickgate.logs.reading import read_for_scoring
from clickgate.scoring.model import CompiledModel


def score_file(
    config: Config, features: FeatureStore, model: CompiledModel, file: str | Path, *, as_served: bool
) -> Iterator[pl.DataFrame]:
    """Joined rows with their `_score`. `as_served` holds the position fixed, as the service does."""
    schema = model.schema
    held = [field for field in schema.columns.fields if as_served and field.name == schema.columns.position]
    for rows in read_for_scoring(file, config, schema, to_measure=not as_served):
        rows = rows.with_columns(pl.lit(str(config.serving.position)).alias(f.name) for f in held)
        joined = features.join(rows.with_columns(conform(rows.schema, held, schema)), schema)
        yield joined.with_columns(pl.Series(SCORE, model.score(joined)))
