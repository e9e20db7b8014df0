"""Reads one version's health from a window of traffic or from a file. Samples bound the cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from evidently.core.serialization import SnapshotModel

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, SCORE
from clickgate.drift import feature_health
from clickgate.drift.quality import decay, measure_quality
from clickgate.drift.readings import Reading
from clickgate.drift.reference import Reference, as_served
from clickgate.errors import InputError
from clickgate.features.store import FeatureStore
from clickgate.feedback.traffic import DEGRADED, ROLE, Traffic, thinned
from clickgate.gate.evidence import Holdout
from clickgate.monitoring.drift import measure_drift

DRIFT_ROWS = 20_000
QUALITY_ROWS = 100_000
_DRAW = "_draw"


@dataclass(frozen=True)
class Assessment:
    reading: Reading
    charts: tuple[SnapshotModel, ...] = ()
    labelled: Holdout | None = None


@dataclass(frozen=True)
class Arm:
    """The keys of the rows that one version scored in one role."""

    keys: pl.DataFrame
    others: Sequence[pl.DataFrame] = ()
    """Those of the rest of a split. A canary takes whole users, so one arm alone would seem to drift."""


def assess_traffic(
    reference: Reference,
    traffic: Traffic,
    arm: Arm,
    shown: pl.DataFrame | None,
    features: FeatureStore | None,
) -> Assessment:
    """`shown` holds the window's labels. Without `features`, skew is not looked for."""
    config, schema, keys = traffic.workspace.config, reference.schema, arm.keys
    reading = Reading(
        version=reference.version,
        role=keys.item(0, ROLE),
        rows=keys.height,
        degraded=keys[DEGRADED].sum() / keys.height,
        feature_age=feature_health.feature_age(keys),
    )
    drawn = _draw(arm, shown, traffic.keys.height)
    own = pl.col(ROLE) == reading.role
    for_drift, for_quality = pl.col(_DRAW) < DRIFT_ROWS, own & pl.col(LABEL).is_not_null()

    assessment = Assessment(reading)
    if drawn.height:
        fields = (*schema.log_fields, *schema.store_fields)
        rows = traffic.with_features(drawn.filter(for_drift | for_quality), schema, fields)
        sample = rows.filter(for_drift)
        if arm.others:
            sample = sample.with_columns(pl.Series(SCORE, reference.model.score(sample)))
        if features is not None:
            reading = reading.model_copy(update={"skew": feature_health.skew(sample, schema, features)})
        assessment = _assess(reference, reading, sample, rows.filter(for_quality), config)
    findings = (*assessment.reading.findings, *feature_health.faults(reading, config.monitoring))
    return replace(assessment, reading=assessment.reading.model_copy(update={"findings": findings}))


def assess_file(
    reference: Reference, frames: Iterable[pl.DataFrame], config: Config, features: FeatureStore
) -> Assessment:
    random = np.random.default_rng(0)
    sample, total = None, 0
    for frame in frames:
        total += frame.height
        drawn = frame.with_columns(pl.Series(_DRAW, random.random(frame.height)))
        sample = (drawn if sample is None else pl.concat([sample, drawn], how="diagonal")).bottom_k(
            QUALITY_ROWS, by=_DRAW
        )
    if sample is None or not total:
        raise InputError("The file has no rows to monitor.")
    rows = sample.sort(_DRAW)
    if LABEL not in rows.columns:
        rows = rows.head(DRIFT_ROWS).with_columns(pl.lit(None, pl.Float32).alias(LABEL))
    rows = features.join(rows, reference.schema)
    rows = rows.with_columns(pl.Series(SCORE, reference.model.score(rows)))
    reading = Reading(version=reference.version, role="file", rows=total)
    return _assess(reference, reading, as_served(rows).head(DRIFT_ROWS), rows.drop_nulls(LABEL), config)


def _draw(arm: Arm, shown: pl.DataFrame | None, logged: int) -> pl.DataFrame:
    """Enough rows for both samples, labelled where possible and numbered in a random order."""
    labels = None if shown is None or shown.is_empty() else shown.select(ID, LABEL)
    useful = arm.keys.height * (1 if labels is None else labels.height / logged)
    stride = max(int(useful / QUALITY_ROWS), 1)
    # Rows scored without the store would show as drift, and an outage is no reason to retrain.
    drawn = pl.concat(thinned(keys.filter(~pl.col(DEGRADED)), stride) for keys in (arm.keys, *arm.others))
    if labels is None:
        drawn = drawn.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
    else:
        wanted = labels.filter(pl.col(ID).is_in(drawn[ID].implode()))
        drawn = drawn.join(wanted, on=ID, how="left", maintain_order="left")
    return drawn.with_columns(pl.Series(_DRAW, np.random.default_rng(0).permutation(drawn.height)))


def _assess(
    reference: Reference, reading: Reading, sample: pl.DataFrame, labelled: pl.DataFrame, config: Config
) -> Assessment:
    drift = measure_drift(reference, sample, config.monitoring)
    found = {
        "columns": drift.columns,
        "score_distance": drift.score_distance,
        "mean_score": sample[SCORE].mean(),
        "findings": drift.findings,
    }
    if labelled.is_empty():
        return Assessment(reading.model_copy(update=found), drift.charts)
    rows = Holdout(labelled, reference.schema)
    quality, slices = measure_quality(reference, rows, config.gate.slices)
    found |= {
        "quality": quality,
        "slices": slices,
        "findings": (*drift.findings, *decay(reference, rows, config)),
    }
    return Assessment(reading.model_copy(update=found), drift.charts, rows)
