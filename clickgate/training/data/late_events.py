"""Finds what a champion could not know of the rows that it learned: the events that have come since.

A row was learned with the maturity F that it had. If it is now F', and had no event then, it is a new row of
maturity F' - F. So learning both counts every event once, and the sum is what a full retrain would see.
"""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME, WEIGHT
from clickgate.ingestion.stored.corrections import original
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.objectives.maturity import label_so_far, maturity
from clickgate.storage import partitions
from clickgate.storage.manifest import Manifest
from clickgate.storage.stores import Storage
from clickgate.training.data.split import rows_between

_UNCHANGED_ROWS = 200_000
"""Of the rows that still have no event about so many are sampled, and weigh more for the others."""


def rows_with_late_events(
    storage: Storage, config: Config, events: Events, champion: Manifest
) -> pl.DataFrame:
    """The learned rows whose further objectives have matured. Labels and maturities hold only the change."""
    schema, lineage = config.log_schema, champion.lineage
    further, before = objectives_of(schema).further, replace(events, spans=lineage.event_spans)
    moved = [one for one in further if events.spans.get(one.name) != before.spans.get(one.name)]
    if not moved:
        return pl.DataFrame()
    first = max(min(_first_open(before, one.name, champion) - one.wait for one in moved), lineage.first_time)
    learned = {original(path) for path in lineage.partitions}
    stored = partitions.stored(storage.ledger, partitions.LOG, since=first, until=champion.seen_through)
    stored = [partition for partition in stored if original(partition.path) in learned]
    share = min(_UNCHANGED_ROWS / max(sum(partition.rows for partition in stored), 1), 1)
    random, found = np.random.default_rng(config.seed % 2**32), [pl.DataFrame()]
    for partition in stored:
        then = rows_between(storage, config, [partition], schema, first, champion.seen_through, before)
        now, changes = events.label(then), list[pl.Series]()
        for objective in further:
            (had, was), (has, reached) = (
                rows.select(label_so_far(objective).alias("label"), maturity(objective).alias("maturity"))
                for rows in (then, now)
            )
            gained = ((reached - was).clip(0) * (had == 0)).cast(pl.Float32)
            changes += (has * (had == 0)).alias(objective.column), gained.alias(objective.maturity)
        rows = now.with_columns(changes).filter(
            pl.any_horizontal(pl.col(one.maturity) > 0 for one in further)
        )
        has_event = rows.select(pl.any_horizontal(pl.col(one.column) != 0 for one in further)).to_series()
        weights = (pl.col(WEIGHT) / pl.when(has_event).then(1).otherwise(share)).cast(pl.Float32)
        found.append(
            rows.with_columns(weights).filter(has_event | pl.Series(random.random(rows.height) < share))
        )
    rows = pl.concat(found, how="diagonal")
    return rows.sort(TIME, ID) if rows.height else rows


def _first_open(before: Events, name: str, champion: Manifest) -> datetime:
    """Up to when the events that the champion saw were without a gap, or its first row if it saw none."""
    spans = before.spans.get(name)
    return spans[0][1] if spans else champion.lineage.first_time
