"""The data set step: split the log in time and join each row's features."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import MICROSECOND
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.ingestion.stored.corrections import original
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import Manifest
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.training.data.dataset import Dataset, Shard
from clickgate.training.data.late_events import rows_with_late_events
from clickgate.training.data.shards import joined_shards
from clickgate.training.data.split import (
    Boundaries,
    choose_boundaries,
    partitions_within,
    picked_rows,
)

_NEW_VALIDATION_SHARE = 0.2


def build_dataset(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    folder: Path,
    boundaries: Boundaries | None = None,
) -> Dataset:
    boundaries = boundaries or choose_boundaries(storage, config)
    schema = config.log_schema
    stored = partitions_within(storage.ledger, boundaries)
    events = Events.of(storage, schema, boundaries.train_from)

    def joined(since: datetime, before: datetime) -> Iterator[Shard]:
        span, shard = Span(since, before - MICROSECOND), partial(Shard.of, objectives_of(schema))
        return joined_shards(storage, config, features, stored, schema, span, shard, events)

    return Dataset.of_shards(
        folder,
        schema,
        joined(boundaries.train_from, boundaries.validation_from),
        joined(boundaries.validation_from, boundaries.holdout_from),
        events.spans,
    )


def build_new_rows(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    folder: Path,
    boundaries: Boundaries,
    champion: Manifest,
) -> Dataset:
    """A data set of the rows before the holdout that `champion` has not learned.

    Both parts will be learned, so a timestamp may be divided between them.
    """
    schema, count = config.log_schema, count_new_rows(storage, config, boundaries, champion)
    spans = _new_spans(storage.ledger, boundaries, champion)
    waits = max(objective.wait for objective in objectives_of(schema))
    events = Events.of(
        storage,
        schema,
        min(champion.seen_through - waits, *(p.first_time for some, _ in spans for p in some)),
    )
    train_rows = count - max(min(round(_NEW_VALIDATION_SHARE * count), config.split.max_rows), 1)
    joined = chain.from_iterable(
        joined_shards(
            storage,
            config,
            features,
            stored,
            schema,
            Span(since, before - MICROSECOND),
            lambda rows: rows,
            events,
        )
        for stored, (since, before) in spans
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

    dataset = Dataset.write(folder, schema, train(), chain(rest, joined), events.spans)
    if (late := rows_with_late_events(storage, config, events, champion)).height:
        dataset.add_late_rows(features.join(late, schema))
    return dataset


def count_new_rows(storage: Storage, config: Config, boundaries: Boundaries, champion: Manifest) -> int:
    return sum(
        picked_rows(storage, config, stored, config.log_schema, [])
        .select(pl.col(TIME).is_between(*span, closed="left").sum())
        .collect()
        .item()
        for stored, span in _new_spans(storage.ledger, boundaries, champion)
    )


def _new_spans(
    ledger: Ledger, boundaries: Boundaries, champion: Manifest
) -> list[tuple[Sequence[Partition], tuple[datetime, datetime]]]:
    """Older rows that were delivered after `champion` was trained, and then the rows after its newest."""
    stored = partitions_within(ledger, boundaries)
    learned = {original(path) for path in champion.lineage.partitions}
    after = min(max(champion.seen_through + MICROSECOND, boundaries.train_from), boundaries.holdout_from)
    late = [p for p in stored if original(p.path) not in learned and p.first_time < after]
    newer = [p for p in stored if p.last_time >= after]
    spans = (late, (boundaries.train_from, after)), (newer, (after, boundaries.holdout_from))
    return [(found, span) for found, span in spans if found]
