"""Gives rows the labels that their events imply, and says how mature each label is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import polars as pl

from clickgate.config.schema import ID, TIME, Field, Schema
from clickgate.ingestion.values.cells import TIME_TYPE, conform
from clickgate.labels.events.coverage import Spans, covered_spans
from clickgate.labels.events.delays import Delays, estimate
from clickgate.objectives import Objective, objectives_of
from clickgate.storage import extents, partitions
from clickgate.storage.partitions import VALUE
from clickgate.storage.stores import Storage

LEAD = timedelta(days=1)
"""An event may be stamped this long before its impression, by another clock or with only its date."""
_FOR_DELAYS = timedelta(days=7)
"""Delays are estimated from the impressions of twice the wait, and of at least this long."""
_HAPPENED, _UNTIL = "_happened", "_until"


@dataclass(frozen=True)
class Events:
    """What is known of the further objectives' events at one moment. It can be sent to a worker."""

    storage: Storage
    objectives: Sequence[Objective]
    spans: Mapping[str, Spans] = field(default_factory=dict)
    """For each objective that has events, the stretches of time that they cover."""
    delays: Mapping[str, Delays] = field(default_factory=dict)

    @classmethod
    def of(cls, storage: Storage, schema: Schema, since: datetime) -> Self:
        """The events as they stand now, for labelling rows from `since` on."""
        further, spans, delays = objectives_of(schema).further, {}, {}
        for objective in further:
            if newest := extents.newest_time(storage.ledger, partitions.events(objective.name)):
                newest = min(newest, extents.newest_time(storage.ledger, partitions.LOG) or newest)
                first = newest - max(2 * objective.wait, _FOR_DELAYS)
                spans[objective.name] = found = covered_spans(storage, objective, min(first, since))
                # A number cannot be scaled up from a part of its events as a probability can.
                if objective.task.predicts_clicks:
                    delays[objective.name] = _delays(storage, schema, objective, found, first)
        return cls(storage, further, spans, delays)

    @property
    def fields(self) -> list[Field]:
        """The fields of the log on which some objective's delays depend."""
        return list({factor.field: None for own in self.delays.values() for factor in own.factors})

    def label(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Set each further objective's label and maturity in rows that have an id, a time and `fields`.

        A label that came in a column stays, unless an event adds to it.
        """
        for objective in self.objectives:
            if objective.column not in rows.columns:
                names = objective.column, objective.maturity
                rows = rows.with_columns(pl.lit(None, pl.Float32).alias(name) for name in names)
            if self.spans.get(objective.name) and rows.height:
                rows = self._labelled(rows, objective)
        return rows

    def maturity(self, objective: Objective, rows: pl.DataFrame) -> pl.Series:
        """The maturity that events give to these impressions. It is null at a time that they do not cover."""
        spans, times = self.spans.get(objective.name, ()), rows[TIME]
        ages = (_watched_until(times, spans) - times).dt.total_microseconds() / 1e6
        shares = self.delays.get(objective.name, Delays()).maturity(rows, ages.to_numpy(), objective.wait)
        return pl.Series(shares, dtype=pl.Float32).set(ages.is_null(), None)

    def _labelled(self, rows: pl.DataFrame, objective: Objective) -> pl.DataFrame:
        values = _first_events(self.storage, objective, rows, self.spans[objective.name])[VALUE]
        maturity, given = self.maturity(objective, rows), pl.col(objective.column)
        by_events = (
            pl.when(maturity.is_not_null())
            .then(values.fill_null(0))
            .otherwise(pl.when(given.is_not_null()).then(values))
        )
        return rows.with_columns(
            pl.max_horizontal(given, by_events).alias(objective.column),
            pl.coalesce(maturity, objective.maturity).alias(objective.maturity),
        )


def _watched_until(times: pl.Series, spans: Spans) -> pl.Series:
    """For each time, the end of the stretch that it lies in, or null."""
    if not spans:
        return times.clear(len(times))
    firsts, lasts = (pl.Series(ends, dtype=TIME_TYPE) for ends in zip(*spans, strict=True))
    places = firsts.search_sorted(times, "right").cast(pl.Int64) - 1
    until = lasts.gather(places.clip(0))
    return until.set((places < 0) | (until < times), None)


def _first_events(storage: Storage, objective: Objective, rows: pl.DataFrame, spans: Spans) -> pl.DataFrame:
    """For each row, in their order: when its first event happened, and the largest value of its events."""
    first, last = rows.select(pl.min(TIME) - LEAD, last=pl.max(TIME) + objective.wait).row(0)
    stored = partitions.stored(storage.ledger, partitions.events(objective.name), since=first, until=last)
    empty = pl.LazyFrame(schema={ID: pl.String, TIME: TIME_TYPE, VALUE: pl.Float32})
    events = pl.concat([empty, *(partitions.scan(storage, p).select(ID, TIME, VALUE) for p in stored)])
    own = rows.select(ID, TIME, _watched_until(rows[TIME], spans).alias(_UNTIL)).lazy().with_row_index()
    latest = pl.min_horizontal(pl.col(TIME) + objective.wait, _UNTIL)
    found = (
        own.join(events.filter(pl.col(VALUE) != 0).rename({TIME: _HAPPENED}), on=ID)
        .filter(pl.col(_HAPPENED).is_between(pl.col(TIME) - LEAD, latest))
        .group_by("index")
        .agg(pl.min(_HAPPENED), pl.max(VALUE))
    )
    return own.join(found, on="index", how="left", maintain_order="left").collect()


def _delays(storage: Storage, schema: Schema, objective: Objective, spans: Spans, since: datetime) -> Delays:
    """How the events of the impressions from `since` on have arrived."""
    events, log = (
        [partitions.scan(storage, p) for p in partitions.stored(storage.ledger, kind, since=since)]
        for kind in (partitions.events(objective.name), partitions.LOG)
    )
    if not (events and log):
        return Delays()
    fields = [field for field in schema.log_fields if field.kind in ("categorical", "numeric")]
    named = (
        pl.concat(
            rows.select(ID, TIME, *conform(rows.collect_schema(), fields, schema, stored=True))
            for rows in log
        )
        .filter(pl.col(TIME) >= since)
        .join(pl.concat(rows.select(ID) for rows in events), on=ID, how="semi")
        .collect(engine="streaming")
    )
    if named.is_empty():
        return Delays()
    found = _first_events(storage, objective, named, spans)
    delay, age = (
        (found[end] - found[TIME]).dt.total_microseconds().to_numpy() for end in (_HAPPENED, _UNTIL)
    )
    is_known, wait = np.isfinite(delay + age), objective.wait / timedelta(microseconds=1) or 1
    return estimate(delay[is_known] / wait, age[is_known] / wait, named.filter(is_known), fields)
