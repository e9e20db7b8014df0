"""Measures each version on a window of traffic, or one version on a file. Samples bound the cost."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE, TIME, Schema
from clickgate.errors import ClickgateError, InputError
from clickgate.features.published import published
from clickgate.features.selection import are_picked, fields_to_pick_by
from clickgate.features.store import FeatureStore
from clickgate.features.stored_rows import are_stored, with_stored_times
from clickgate.health.measuring import feature_health
from clickgate.health.measuring.columns import MeasureDistance, measure_drift
from clickgate.health.measuring.quality import measure_further, measure_quality, quality_limits
from clickgate.health.measuring.reference import References, undo_down_sampling
from clickgate.health.readings import Finding, Reading
from clickgate.ingestion.reading import read_for_scoring
from clickgate.labels.events.labelling import Events
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.labels.served.traffic import Stream, Traffic
from clickgate.objectives import objectives_of
from clickgate.objectives.comparing import LabelledRows
from clickgate.registry import versions
from clickgate.storage.stores import Storage

DRIFT_ROWS = 20_000
QUALITY_ROWS = 100_000
_SAMPLE_BYTES = 512 << 20
"""A sample is cut to this size, so rows with very large cells give a smaller one."""
_DRAW = "_draw"


class Assessment(NamedTuple):
    """A reading, with what the ledger does not keep of it: its charts by column, and its labelled rows."""

    reading: Reading
    charts: Mapping[str, Any] = {}
    labelled: LabelledRows | None = None
    warnings: tuple[str, ...] = ()
    """A sentence for each doubt about a file that was read."""


class Assessor:
    def __init__(
        self, storage: Storage, config: Config, features: FeatureStore, distance: MeasureDistance
    ) -> None:
        self._storage, self._config, self._features, self._distance = storage, config, features, distance
        self.references = References(storage, config)
        self._label = objectives_of(config.log_schema).main.column
        self._no_label = pl.lit(None, pl.Float32).alias(self._label)
        self._events: dict[str, tuple[datetime, Events]] = {}

    def events(self, schema: Schema, since: datetime) -> Events:
        """The further objectives' events. They are surveyed once a run, unless older rows turn up."""
        key = schema.model_dump_json()
        if key not in self._events or since < self._events[key][0]:
            self._events[key] = since, Events.of(self._storage, schema, since)
        return self._events[key][1]

    def on_file(self, path: str | Path, version: str) -> Assessment:
        reference, random = self.references.of(version), np.random.default_rng(0)
        sample, total = pl.DataFrame(), 0
        frames = read_for_scoring(
            path, self._config, reference.schema, to_measure=True, picks=partial(are_picked, self._config)
        )
        for frame in frames:
            total += frame.height
            drawn = frame.with_columns(pl.Series(_DRAW, random.random(frame.height)))
            sample = pl.concat([sample, drawn], how="diagonal").bottom_k(QUALITY_ROWS, by=_DRAW)
        if not total:
            raise InputError("The file has no rows to monitor.")
        rows = sample.sort(_DRAW)
        if self._label not in rows.columns:
            rows = rows.head(DRIFT_ROWS).with_columns(self._no_label)
        manifest, schema = versions.get(self._storage.ledger, version).manifest, reference.schema
        seen = are_stored(
            self._storage, self._config, rows, schema, manifest.lineage.first_time, manifest.seen_through
        )
        rows = self._features.join(with_stored_times(self._storage, self._config, rows, schema), schema)
        rows = rows.with_columns(pl.Series(SCORE, reference.model.score(rows)))
        reading = Reading(version=reference.version, role="file", rows=total)
        labelled = rows.filter(~seen).drop_nulls(self._label)  # Rows that it has learned would flatter it.
        found = self._measure(reading, undo_down_sampling(rows).head(DRIFT_ROWS), labelled)
        return found._replace(warnings=tuple(frames.warnings))

    def on_traffic(self, traffic: Traffic, tally: WindowCounts | None) -> list[Assessment]:
        """Assess each version in each of its roles. `tally` is None while the window is open."""
        return [self._on_stream(traffic, stream, tally) for stream in traffic.streams]

    def _on_stream(self, traffic: Traffic, stream: Stream, tally: WindowCounts | None) -> Assessment:
        reading = Reading(
            version=stream.version,
            role=stream.role,
            rows=stream.rows,
            degraded=stream.degraded,
            feature_age=stream.feature_age,
        )
        try:
            reference = self.references.of(reading.version)
        except ClickgateError as error:
            # This is an alert and not a failure, so that its traffic still becomes training data.
            detail = f"{reading.version} cannot be monitored: {str(error).rstrip('.')}"
            return Assessment(reading.with_findings([Finding(kind="version", detail=detail)]))
        # A canary takes whole users, so either side of the split alone would seem to drift.
        others = [other for other in traffic.streams if self._shares_split(reading, other)]
        drawn, schema = traffic.sample([stream, *others], QUALITY_ROWS), reference.schema
        drawn = drawn.sample(min(drawn.height, DRIFT_ROWS), seed=0).with_columns(self._no_label)
        if tally and tally.shown:
            drawn = pl.concat([drawn, traffic.sample([stream], QUALITY_ROWS, labelled=True)], how="diagonal")
        assessment, skew = Assessment(reading), {}
        if drawn.height:
            extra = [
                field
                for field in fields_to_pick_by(self._config)
                if field.name not in dict(schema.row_fields)
            ]
            drawn = traffic.with_features(drawn, schema, [*schema.row_fields, *extra], _SAMPLE_BYTES)
            drawn = drawn.filter(are_picked(self._config, drawn))
        if (rows := drawn).height:
            sample = rows.filter(pl.col(self._label).is_null())
            if others:
                sample = sample.with_columns(pl.Series(SCORE, reference.model.score(sample)))
            if tally:
                skew = feature_health.skew(sample, schema, self._features, published(self._storage.ledger))
            labelled = rows.drop_nulls(self._label)
            if schema.objectives and labelled.height:
                labelled = self.events(schema, labelled.select(pl.min(TIME)).item()).label(labelled)
            assessment = self._measure(reading, sample, labelled)
        reading = assessment.reading.with_findings((), skew=skew)
        faults = feature_health.faults(reading, self._config.monitoring)
        return assessment._replace(reading=reading.with_findings(faults))

    def _shares_split(self, reading: Reading, other: Stream) -> bool:
        """Whether `other` is the other side of a canary's split, and has the fields of this version."""
        if {reading.role, other.role} != {"champion", "canary"}:
            return False
        logged = versions.get(self._storage.ledger, other.version).manifest.log_schema
        return self.references.of(reading.version).schema.can_score_rows_of(logged)

    def _measure(self, reading: Reading, sample: pl.DataFrame, labelled: pl.DataFrame) -> Assessment:
        """Measure drift on `sample`, and quality on `labelled`, which may be empty."""
        reference, config = self.references.of(reading.version), self._config
        if position := reference.position:
            sample = sample.with_columns(pl.Series(SCORE, position.as_served(sample)))
        reading, charts = measure_drift(reading, reference, sample, config.monitoring, self._distance)
        if labelled.is_empty():
            return Assessment(reading, charts)
        if position:
            labelled = labelled.with_columns(pl.Series(SCORE, position.as_shown(labelled)))
        rows = LabelledRows(labelled, reference.schema)
        quality, slices = measure_quality(reference, rows, config.gate.slices)
        limits, findings = quality_limits(reference, rows, config.monitoring)
        further, more = measure_further(reference, labelled, config.monitoring)
        reading = reading.with_findings(
            [*findings, *more],
            objectives=further,
            quality=quality,
            slices=slices,
            limits=reading.limits | limits,
        )
        return Assessment(reading, charts, rows)
