"""Decides which columns have drifted: each one's distance from the reference, against a limit of its own."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickgate.config.monitoring import Monitoring
from clickgate.config.schema import SCORE
from clickgate.health.measuring.reference import Reference
from clickgate.health.readings import ColumnReading, Finding, Reading
from clickgate.objectives.buckets import Bucketed, bucketed

_NEVER = 1.0
"""A limit that is never reached: a distance is at most sqrt(ln 2)."""
_DAILY_RHYTHM = 0.3
"""A column that moves further than this within the reference varies with the time of day."""
_Z_COVERAGE = 4.0
"""The standard errors that a loss of values must exceed."""


class Distance(NamedTuple):
    value: float
    chart: Any
    """The two distributions, drawn by the tool that measured them."""


MeasureDistance = Callable[[str, Bucketed, float], Distance]
"""It takes a column's name, buckets and limit, and gives the Jensen-Shannon distance (Lin, 1991,
"Divergence Measures Based on the Shannon Entropy")."""


def measure_drift(
    reading: Reading, reference: Reference, rows: pl.DataFrame, settings: Monitoring, measure: MeasureDistance
) -> tuple[Reading, dict[str, Any]]:
    """Add the drift of `rows` to `reading`. Also returns the chart of each column, and that of the scores.

    `rows` is a sample that is not empty, with every field and `_score`.
    """
    schema, thresholds = reference.schema, settings.thresholds
    names = sorted(reference.reliance, key=lambda name: -reference.reliance[name])
    has_rows = rows.height >= settings.min_rows
    judged = set(names) - {*settings.ignore, schema.columns.position} if has_rows else set()
    # These move with the clock or with the volume of traffic. Coverage, skew and freshness watch them.
    moving = schema.rolling_names | {name for name, derived in schema.derived.items() if derived.time}
    steady = {name for name in judged if not schema.sources([name]) & moving}
    if reference.anonymous:  # Its users have been taken out, so only their coverage can be compared.
        steady -= {schema.columns.user}

    buckets = {name: bucketed(reference.rows[name], rows[name], reference.groupings[0]) for name in names}
    limits = _limits({name: buckets[name] for name in steady}, reference, thresholds.drift)
    buckets[SCORE], limits[SCORE] = _score_buckets(reference, rows, thresholds.score_drift)
    measured = {name: measure(name, buckets[name], min(limits.get(name, _NEVER), _NEVER)) for name in buckets}
    distances = {name: distance.value for name, distance in measured.items()}
    unknown = reference.model.unknown_counts(rows)

    changes = {}
    for name in judged:
        moved = name in limits and distances[name] >= limits[name]
        lost = _coverage_loss(reference, rows, name, unknown.get(name, 0), thresholds.coverage_drop)
        if lost or moved:
            size = f"distance {distances[name]:.2f}" + (f", limit {limits[name]:.2f}" if moved else "")
            changes[name] = f"{name} has drifted ({size}): {lost or buckets[name].largest_move()}"
    # When a key drifts its features do too, as does what is derived from a column. Only the cause is named.
    drifted = [name for name in names if schema.sources([name]) & changes.keys() == {name}]

    # Counts go missing when users are new or the feature store is down, and no caller is at fault then.
    gone = {name for name in drifted if buckets[name].is_going_missing()} - schema.rolling_names

    columns = [
        ColumnReading(
            name=name,
            distance=distances[name],
            limit=limits.get(name),
            reliance=reference.reliance[name],
            missing=rows[name].null_count() / rows.height,
            unknown=unknown.get(name, 0) / rows.height,
            drifted=name in drifted,
            went_missing=name in gone,
        )
        for name in sorted(names, key=lambda name: name not in drifted)
    ]
    findings = [Finding(kind="drift", column=name, detail=changes[name]) for name in drifted]

    mean_score = float(rows[SCORE].to_numpy().mean())
    if distances[SCORE] >= limits[SCORE] and has_rows:
        size = f"distance {distances[SCORE]:.2f}, limit {limits[SCORE]:.2f}"
        means = f"their mean went from {reference.unseen[SCORE].to_numpy().mean():.3g} to {mean_score:.3g}"
        findings.append(Finding(kind="scores", detail=f"Scores have drifted ({size}): {means}"))
    reading = reading.with_findings(
        findings,
        columns=tuple(columns),
        score_distance=distances[SCORE],
        mean_score=mean_score,
        limits={"scores": min(limits[SCORE], _NEVER)} if has_rows else {},
    )
    return reading, {name: measured[name].chart for name in dict.fromkeys([*drifted, SCORE, *names])}


def _limits(buckets: Mapping[str, Bucketed], reference: Reference, threshold: float) -> dict[str, float]:
    """Each column's limit: the threshold or its usual movement, whichever is more, widened for noise."""
    usual = {name: b.usual_distance(reference.groupings) for name, b in buckets.items()}
    # If several columns moved within the reference, the others get as much room: they kept still by chance.
    wandering = [distance for distance in usual.values() if distance < _DAILY_RHYTHM]
    shared = min(float(np.quantile(wandering or [0.0], 0.9, method="lower")), 2 * threshold)
    return {name: math.hypot(max(threshold, shared, usual[name]), b.noise()) for name, b in buckets.items()}


def _score_buckets(reference: Reference, rows: pl.DataFrame, threshold: float) -> tuple[Bucketed, float]:
    """The scores beside those of the validation rows, in buckets, and the limit of their distance."""
    stretches, hours = reference.groupings
    unseen, whole, now = (frame[SCORE].cast(pl.Float64) for frame in (reference.unseen, reference.rows, rows))
    buckets = bucketed(unseen, now, stretches)
    usual = bucketed(whole, now, stretches).usual_distance([hours])
    return buckets, math.hypot(max(threshold, usual), buckets.noise())


def _coverage_loss(
    reference: Reference, rows: pl.DataFrame, name: str, unknown: float, drop: float
) -> str | None:
    """Describe a large rise in missing or unknown values, which buckets miss where all ids are rare."""
    sides = (reference.unseen, rows)
    missing = [frame[name].null_count() for frame in sides]
    unknowns = [reference.unknown_counts.get(name, 0), unknown]
    either = np.add(missing, unknowns)
    for what, shown, lost in (("missing", missing, missing), ("unknown", unknowns, either)):
        before, after = (1 - count / frame.height for count, frame in zip(lost, sides, strict=True))
        error = math.sqrt(before * (1 - before) * sum(1 / frame.height for frame in sides))
        if after < (1 - drop) * before - _Z_COVERAGE * error:
            was, now = (count / frame.height for count, frame in zip(shown, sides, strict=True))
            return f"{what} values went from {was:.0%} to {now:.0%} of rows"
    return None
