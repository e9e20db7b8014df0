"""Has a column moved? Evidently measures each distance; the reference says how much is normal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from evidently import DataDefinition, Dataset, Report
from evidently.core.serialization import SnapshotModel
from evidently.metrics import ValueDrift

from clickgate.config.monitoring import Monitoring
from clickgate.config.schema import Schema
from clickgate.features.views import views
from clickgate.registry.manifest import SCORE
from monitoring.buckets import Bucketed, bucketed
from monitoring.readings import ColumnReading, Finding
from monitoring.reference import Reference

_HEADROOM = 1.5
"""Over the largest movement that the reference itself shows."""
_NEVER = 1.0
"""A distance is at most sqrt(ln 2)."""
_Z = 4.0


@dataclass(frozen=True)
class Drift:
    columns: tuple[ColumnReading, ...]
    score_distance: float
    findings: tuple[Finding, ...]
    snapshots: tuple[SnapshotModel, ...]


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
    limits = {name: _limit(buckets[name], reference, thresholds.drift) for name in judged - counts}
    distances, snapshot = _evidently(buckets, limits)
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
    score_distance, score_findings, score_snapshot = _scores(reference, rows, settings)
    findings = (
        *(Finding(kind="drift", column=name, detail=changes[name]) for name in drifted),
        *score_findings,
    )
    return Drift(tuple(columns), score_distance, findings, (score_snapshot, snapshot))


def _scores(
    reference: Reference, rows: pl.DataFrame, settings: Monitoring
) -> tuple[float, list[Finding], SnapshotModel]:
    before, after = (frame[SCORE].cast(pl.Float64) for frame in (reference.unseen, rows))
    buckets = bucketed(before, after, reference.groupings[0])
    throughout = bucketed(reference.rows[SCORE].cast(pl.Float64), after, reference.groupings[0])
    usual = _HEADROOM * throughout.usual_distance(reference.groupings[1:])
    limit = math.hypot(max(settings.thresholds.score_drift, usual), buckets.noise())
    distances, snapshot = _evidently({"score": buckets}, {"score": limit})
    distance = distances["score"]
    if distance < limit or rows.height < settings.min_rows:
        return distance, [], snapshot
    detail = (
        f"Scores have drifted (distance {distance:.2f}, limit {limit:.2f}): "
        f"their mean went from {before.to_numpy().mean():.3g} to {after.to_numpy().mean():.3g}"
    )
    return distance, [Finding(kind="scores", detail=detail)], snapshot


def _limit(buckets: Bucketed, reference: Reference, threshold: float) -> float:
    usual = _HEADROOM * buckets.usual_distance(reference.groupings)
    return math.hypot(max(threshold, usual), buckets.noise())


def _evidently(
    buckets: Mapping[str, Bucketed], limits: Mapping[str, float]
) -> tuple[dict[str, float], SnapshotModel]:
    def dataset(side: str) -> Dataset:
        # The numbering keeps buckets apart and in order, whatever their names.
        frame = pd.DataFrame(
            {
                name: np.array([f"{i:02} {text}" for i, text in enumerate(b.names)], object)[getattr(b, side)]
                for name, b in buckets.items()
            }
        )
        return Dataset.from_pandas(frame, DataDefinition(categorical_columns=list(buckets)))

    metrics = [
        ValueDrift(column=name, method="jensenshannon", threshold=min(limits.get(name, _NEVER), _NEVER))
        for name in buckets
    ]
    with np.errstate(invalid="ignore"):
        snapshot = Report(list(metrics)).run(dataset("current"), dataset("reference")).to_snapshot_model()
    # Rounding can take the divergence of equal distributions below zero, and its root to NaN.
    found = {m.column: float(np.nan_to_num(snapshot.metric_results[m.metric_id].value)) for m in metrics}
    return found, snapshot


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
