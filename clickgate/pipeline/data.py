"""The data set step: split the log in time and join each row's features."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import polars as pl

from clickgate.features.dataset import Dataset
from clickgate.features.split import Boundaries, choose_boundaries, partitions_within, shards
from clickgate.features.store import FeatureStore
from clickgate.storage.workspace import Workspace


def build_dataset(
    workspace: Workspace, features: FeatureStore, folder: Path, boundaries: Boundaries | None = None
) -> Dataset:
    boundaries = boundaries or choose_boundaries(workspace)
    schema = workspace.config.log_schema
    stored = partitions_within(workspace, boundaries)

    def joined(since: datetime, before: datetime) -> Iterator[pl.DataFrame]:
        return (features.join(rows, schema) for rows in shards(workspace, stored, schema, since, before))

    return Dataset.write(
        folder,
        schema,
        joined(boundaries.train_from, boundaries.validation_from),
        joined(boundaries.validation_from, boundaries.holdout_from),
    )
