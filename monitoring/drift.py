"""Has a column moved? Evidently measures each distance; the reference says how much is normal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from evidently import DataDefinition, Dataset, Report
from evidently.core.serialization import SnapshotModel
from evidently.legacy.calculations.stattests import jensenshannon_stat_test
from evidently.legacy.core import ColumnType
from evidently.metrics import ValueDrift

from clickgate.config.monitoring import Monitoring
from clickgate.config.schema import SCORE, Schema
from clickgate.drift.buckets import Bucketed, bucketed
from clickgate.drift.readings import ColumnReading, Finding
from clickgate.drift.reference import Reference
from clickgate.features.views import views

_HEADROOM = 1.5
"""Over the largest movement that the reference itself shows."""
_NEVER = 1.0
"""A distance is at most sqrt(ln 2)."""
_RHYTHM = 0.3
"""A column that moves further than this in the reference follows the clock."""
_Z = 4.0
_CALM_CHARTS, _MOST_CHARTS = 2, 12


@dataclass(frozen=True)
class Drift:
    columns: tuple[ColumnReading, ...]
    score_distance: float
    findings: tuple[Finding, ...]
    charts: tuple[SnapshotModel, ...]


def measure_drift(reference: Reference, rows: pl.DataFrame, settings: Monitoring) -> Drift:
    """`rows` is a non-empty sample with every field and `_score`."""
    schema, thresholds = reference.schema, settings.thresholds
    names = sorted(reference.reliance, key=lambda name: -reference.reliance[name])
    judged = (
        set(names) - {*settings.ignore, schema.columns.position}
        if rows.height >= settings.min_rows
        else set()
    )
    # Rolling counts rise and fall with the volume of traffic. Coverage, skew and freshness watch them.
    counts = {field.name for view in views(schema) if view.counts for field in view.fields}

    buckets = {name: bucketed(reference.rows[name], rows[name], reference.groupings[0]) for name in names}
    limits = _limits({name: buckets[name] for name in judged - counts}, reference, thresholds.drift)
    distances = {name: _distance(buckets[name]) for name in names}
    unknown = reference.model.unknown_counts(rows)

    changes = {}
    for name in judged:
        moved = name in limits and distances[name] >= limits[name]
        lost = _coverage_loss(reference, rows, name, unknown.get(name, 0), thresholds.coverage_drop)
        if lost or moved:
            size = f"distance {distances[name]:.2f}" + (f", limit {limits[name]:.2f}" if moved else "")
            changes[name] = f"{name} has drifted ({size}): {lost or buckets[name].largest_move()}"
    drifted = [name for name in names if name in changes and _key_of(schema, name) not in changes]

    columns = [
        ColumnReading(
            name=name,
            distance=distances[name],
            limit=limits.get(name),
            reliance=reference.reliance[name],
            missing=rows[name].null_count() / rows.height,
            unknown=unknown.get(name, 0) / rows.height,
            drifted=name in drifted,
        )
        for name in sorted(names, key=lambda name: name not in drifted)
    ]
    findings = [Finding(kind="drift", column=name, detail=changes[name]) for name in drifted]

    buckets[SCORE], limits[SCORE] = _score_buckets(reference, rows, thresholds.score_drift)
    score_distance = _distance(buckets[SCORE])
    if score_distance >= limits[SCORE] and rows.height >= settings.min_rows:
        before, after = (frame[SCORE].to_numpy().mean() for frame in (reference.unseen, rows))
        size = f"distance {score_distance:.2f}, limit {limits[SCORE]:.2f}"
        detail = f"Scores have drifted ({size}): their mean went from {before:.3g} to {after:.3g}"
        findings.append(Finding(kind="scores", detail=detail))
    shown = [column.name for column in columns[: min(len(drifted), _MOST_CHARTS) or _CALM_CHARTS]]
    charts = tuple(_chart(name, buckets[name], limits.get(name, _NEVER)) for name in (*shown, SCORE))
    return Drift(tuple(columns), score_distance, tuple(findings), charts)


def _limits(buckets: Mapping[str, Bucketed], reference: Reference, threshold: float) -> dict[str, float]:
    usual = {name: _HEADROOM * b.usual_distance(reference.groupings) for name, b in buckets.items()}
    # Where several columns wander, those that happened to keep still in training will wander too.
    wandering = [distance for distance in usual.values() if distance < _RHYTHM]
    shared = min(float(np.quantile(wandering or [0.0], 0.9, method="lower")), 2 * threshold)
    return {name: math.hypot(max(threshold, shared, usual[name]), b.noise()) for name, b in buckets.items()}


def _score_buckets(reference: Reference, rows: pl.DataFrame, threshold: float) -> tuple[Bucketed, float]:
    stretches, hours = reference.groupings
    unseen, whole, now = (frame[SCORE].cast(pl.Float64) for frame in (reference.unseen, reference.rows, rows))
    buckets = bucketed(unseen, now, stretches)
    usual = _HEADROOM * bucketed(whole, now, stretches).usual_distance([hours])
    return buckets, math.hypot(max(threshold, usual), buckets.noise())


def _distance(buckets: Bucketed) -> float:
    sides = pd.Series(buckets.reference), pd.Series(buckets.current)
    # Rounding can take the divergence of equal distributions below zero, and its root to NaN.
    with np.errstate(invalid="ignore"):
        return float(
            np.nan_to_num(jensenshannon_stat_test(*sides, ColumnType.Categorical, _NEVER).drift_score)
        )


def _chart(name: str, buckets: Bucketed, limit: float) -> SnapshotModel:
    """The same test again, drawn. Drawing is nearly all of a report's cost, so only a few columns get it."""
    # The numbering keeps buckets apart and in order, whatever their names.
    titles = np.array([f"{index:02}: {text}" for index, text in enumerate(buckets.names)], object)
    current, reference = (
        Dataset.from_pandas(pd.DataFrame({name: titles[codes]}), DataDefinition(categorical_columns=[name]))
        for codes in (buckets.current, buckets.reference)
    )
    report = Report([ValueDrift(column=name, method="jensenshannon", threshold=min(limit, _NEVER))])
    with np.errstate(invalid="ignore"):
        return report.run(current, reference).to_snapshot_model()


def _coverage_loss(
    reference: Reference, rows: pl.DataFrame, name: str, unknown: int, drop: float
) -> str | None:
    """Values that have gone missing or unknown wholesale: no bucket shows that for ids that are all rare."""
    sides = (reference.unseen, rows)
    missing = [frame[name].null_count() for frame in sides]
    unknowns = [reference.unknown_counts.get(name, 0), unknown]
    for what, shown, lost in (
        ("missing", missing, missing),
        ("unknown", unknowns, np.add(missing, unknowns)),
    ):
        before, after = (1 - count / frame.height for count, frame in zip(lost, sides, strict=True))
        error = math.sqrt(before * (1 - before) * sum(1 / frame.height for frame in sides))
        if after < (1 - drop) * before - _Z * error:
            was, now = (count / frame.height for count, frame in zip(shown, sides, strict=True))
            return f"{what} values went from {was:.0%} to {now:.0%} of rows"
    return None


def _key_of(schema: Schema, name: str) -> str | None:
    """When a key drifts, so does all that is looked up by it; naming the key is enough."""
    return next((view.key for view in views(schema) if name in dict(view.fields)), None)
