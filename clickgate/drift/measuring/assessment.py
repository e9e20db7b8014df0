"""Measures each version on a window of traffic, or one version on a file. Samples bound the cost."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickgate.config.schema import ID, LABEL, SCORE
from clickgate.drift.measuring import feature_health
from clickgate.drift.measuring.columns import MeasureDistance, measure_drift
from clickgate.drift.measuring.quality import measure_quality, quality_findings
from clickgate.drift.measuring.reference import Reference, undo_down_sampling
from clickgate.drift.readings import Finding, Reading
from clickgate.errors import ClickgateError, InputError
from clickgate.features.store import FeatureStore
from clickgate.feedback.traffic import DEGRADED, ROLE, SERVED, VERSION, Traffic, thinned
from clickgate.gate.evidence import Holdout
from clickgate.logs.reading import read_for_scoring
from clickgate.registry import versions
from clickgate.storage.workspace import Workspace

DRIFT_ROWS = 20_000
QUALITY_ROWS = 100_000
_DRAW = "_draw"
_ROLES = ("champion", "canary", "shadow")


class Assessment(NamedTuple):
    reading: Reading
    charts: Sequence[Any] = ()
    labelled: Holdout | None = None


class Assessor:
    def __init__(self, workspace: Workspace, features: FeatureStore, distance: MeasureDistance) -> None:
        self._workspace, self._features, self._distance = workspace, features, distance
        self.reference = functools.lru_cache(maxsize=4)(functools.partial(Reference.load, workspace))

    def on_file(self, path: Path, version: str) -> Assessment:
        reference, random = self.reference(version), np.random.default_rng(0)
        sample, total = pl.DataFrame(), 0
        for frame in read_for_scoring(path, self._workspace.config, reference.schema, to_measure=True):
            total += frame.height
            drawn = frame.with_columns(pl.Series(_DRAW, random.random(frame.height)))
            sample = pl.concat([sample, drawn], how="diagonal").bottom_k(QUALITY_ROWS, by=_DRAW)
        if not total:
            raise InputError("The file has no rows to monitor.")
        rows = sample.sort(_DRAW)
        if LABEL not in rows.columns:
            rows = rows.head(DRIFT_ROWS).with_columns(pl.lit(None, pl.Float32).alias(LABEL))
        rows = self._features.join(rows, reference.schema)
        rows = rows.with_columns(pl.Series(SCORE, reference.model.score(rows)))
        reading = Reading(version=reference.version, role="file", rows=total)
        return self._measure(reading, undo_down_sampling(rows).head(DRIFT_ROWS), rows.drop_nulls(LABEL))

    def on_traffic(self, traffic: Traffic, shown: pl.DataFrame | None) -> list[Assessment]:
        """One for each version in each role. `shown` has the labels; it is None while the window is open."""
        groups = traffic.keys.partition_by(VERSION, ROLE)
        groups.sort(
            key=lambda keys: (_ROLES.index(keys.item(0, ROLE)), -keys[SERVED].dt.epoch().to_numpy().max())
        )
        return [self._on_group(traffic, keys, groups, shown) for keys in groups]

    def _on_group(
        self, traffic: Traffic, keys: pl.DataFrame, groups: Sequence[pl.DataFrame], shown: pl.DataFrame | None
    ) -> Assessment:
        reading = Reading(version=keys.item(0, VERSION), role=keys.item(0, ROLE), rows=keys.height)
        try:
            reference = self.reference(reading.version)
        except ClickgateError as error:
            # An alert and not a failure, so that its traffic still becomes training data.
            detail = f"{reading.version} cannot be monitored: {str(error).rstrip('.')}"
            return Assessment(reading.with_findings([Finding(kind="version", detail=detail)]))
        # A canary takes whole users, so either side of the split alone would seem to drift.
        others = [g for g in groups if self._shares_split(reading, g.item(0, VERSION), g.item(0, ROLE))]
        drawn, schema = _draw(keys, others, shown, traffic.keys.height), reference.schema
        for_drift = pl.col(_DRAW) < DRIFT_ROWS
        for_quality = (pl.col(ROLE) == reading.role) & pl.col(LABEL).is_not_null()
        assessment, skew = Assessment(reading), {}
        if drawn.height:
            fields = (*schema.log_fields, *schema.store_fields)
            rows = traffic.with_features(drawn.filter(for_drift | for_quality), schema, fields)
            sample = rows.filter(for_drift)
            if others:
                sample = sample.with_columns(pl.Series(SCORE, reference.model.score(sample)))
            skew = {} if shown is None else feature_health.skew(sample, schema, self._features)
            assessment = self._measure(reading, sample, rows.filter(for_quality))
        reading = assessment.reading.with_findings(
            (), skew=skew, degraded=keys[DEGRADED].mean(), feature_age=feature_health.feature_age(keys)
        )
        faults = feature_health.faults(reading, self._workspace.config.monitoring)
        return assessment._replace(reading=reading.with_findings(faults))

    def _shares_split(self, reading: Reading, version: str, role: str) -> bool:
        """Whether that is the other side of a canary's split, logged with every field that we need."""
        if {reading.role, role} != {"champion", "canary"}:
            return False
        logged = versions.get(self._workspace, version).manifest.log_schema
        return set(self.reference(reading.version).schema.fields) <= {
            *logged.log_fields,
            *logged.store_fields,
        }

    def _measure(self, reading: Reading, sample: pl.DataFrame, labelled: pl.DataFrame) -> Assessment:
        reference, config = self.reference(reading.version), self._workspace.config
        reading, charts = measure_drift(reading, reference, sample, config.monitoring, self._distance)
        if labelled.is_empty():
            return Assessment(reading, charts)
        rows = Holdout(labelled, reference.schema)
        quality, slices = measure_quality(reference, rows, config.gate.slices)
        findings = quality_findings(reference, rows, config)
        return Assessment(reading.with_findings(findings, quality=quality, slices=slices), charts, rows)


def _draw(
    own: pl.DataFrame, others: Sequence[pl.DataFrame], shown: pl.DataFrame | None, logged: int
) -> pl.DataFrame:
    """Enough keys for both samples, labelled where possible and numbered in a random order."""
    labels = pl.DataFrame(schema={ID: pl.String, LABEL: pl.Float32}) if shown is None else shown[ID, LABEL]
    stride = max(int(own.height * (labels.height / logged or 1) / QUALITY_ROWS), 1)
    # Rows scored without the store would show as drift, and an outage is no reason to retrain.
    drawn = pl.concat(thinned(keys.filter(~pl.col(DEGRADED)), stride) for keys in (own, *others))
    drawn = drawn.join(
        labels.filter(pl.col(ID).is_in(drawn[ID].implode())), on=ID, how="left", maintain_order="left"
    )
    return drawn.with_columns(pl.Series(_DRAW, np.random.default_rng(0).permutation(drawn.height)))
