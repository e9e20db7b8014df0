"""Scores a file with the features that its rows had at their own times."""

from collections.abc import Iterator

import polars as pl

from clickgate.logs.cells import conform
from clickgate.logs.reading import read_for_scoring
from clickgate.registry.manifest import SCORE
from clickgate.scoring.model import CompiledModel
from clickgate.workspace import Workspace
from feature_repo.offline import join


def score_file(
    workspace: Workspace, model: CompiledModel, file: str, *, as_served: bool = True
) -> Iterator[pl.DataFrame]:
    """Joined rows with their `_score`. `as_served` holds the position fixed, as the service does."""
    schema = model.schema
    held = [field for field in schema.columns.fields if as_served and field.name == schema.columns.position]
    for rows in read_for_scoring(file, workspace.config, schema):
        rows = rows.with_columns(pl.lit(str(workspace.config.serving.position)).alias(f.name) for f in held)
        joined = join(workspace, rows.with_columns(conform(rows.schema, held, schema)), schema)
        yield joined.with_columns(pl.Series(SCORE, model.score(joined)))
