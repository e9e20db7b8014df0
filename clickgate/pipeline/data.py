"""The data set step: split the log in time and join each row's features."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

import polars as pl

from clickgate.config.schema import TIME
from clickgate.features.dataset import Dataset, Shard
from clickgate.features.shards import joined_shards
from clickgate.features.split import TICK, Boundaries, choose_boundaries, partitions_within, rows_by_time
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.logs.corrections import original
from clickgate.logs.partitions import Partition
from clickgate.registry.manifest import Manifest
from clickgate.storage.workspace import Workspace

_NEW_VALIDATION_SHARE = 0.2


def build_dataset(
    workspace: Workspace, features: FeatureStore, folder: Path, boundaries: Boundaries | None = None
) -> Dataset:
    boundaries = boundaries or choose_boundaries(workspace)
    schema = workspace.config.log_schema
    stored = partitions_within(workspace, boundaries)

    def joined(since: datetime, before: datetime) -> Iterator[Shard]:
        return joined_shards(workspace, features, stored, schema, Span(since, before - TICK), Shard.of)

    return Dataset.of_shards(
        folder,
        schema,
        joined(boundaries.train_from, boundaries.validation_from),
        joined(boundaries.validation_from, boundaries.holdout_from),
    )


def build_new_rows(
    workspace: Workspace, features: FeatureStore, folder: Path, boundaries: Boundaries, champion: Manifest
) -> Dataset:
    """A data set of the rows before the holdout that `champion` has not learned.

    Both parts will be learned, so a timestamp may be divided between them.
    """
    schema, count = workspace.config.log_schema, count_new_rows(workspace, boundaries, champion)
    train_rows = count - max(min(round(_NEW_VALIDATION_SHARE * count), workspace.config.split.max_rows), 1)
    joined = chain.from_iterable(
        joined_shards(workspace, features, stored, schema, Span(since, before - TICK), lambda rows: rows)
        for stored, (since, before) in _new_spans(workspace, boundaries, champion)
    )
    rest = []

    def train() -> Iterator[pl.DataFrame]:
        wanted = train_rows
        for frame in joined:
            yield frame[:wanted]
            if frame.height >= wanted:
                rest.append(frame[wanted:])
                return
            wanted -= frame.height

    return Dataset.write(folder, schema, train(), chain(rest, joined))


def count_new_rows(workspace: Workspace, boundaries: Boundaries, champion: Manifest) -> int:
    return sum(
        int(
            rows_by_time(workspace, stored)
            .filter(pl.col(TIME).is_between(*span, closed="left"))["rows"]
            .sum()
        )
        for stored, span in _new_spans(workspace, boundaries, champion)
    )


def _new_spans(
    workspace: Workspace, boundaries: Boundaries, champion: Manifest
) -> list[tuple[Sequence[Partition], tuple[datetime, datetime]]]:
    """Older rows that were delivered after `champion` was trained, and then the rows after its newest."""
    stored = partitions_within(workspace, boundaries)
    learned = {original(path) for path in champion.lineage.partitions}
    after = min(max(champion.seen_through + TICK, boundaries.train_from), boundaries.holdout_from)
    late = [p for p in stored if original(p.path) not in learned and p.first_time < after]
    newer = [p for p in stored if p.last_time >= after]
    spans = (late, (boundaries.train_from, after)), (newer, (after, boundaries.holdout_from))
    return [(found, span) for found, span in spans if found]
