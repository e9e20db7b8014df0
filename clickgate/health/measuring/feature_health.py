"""Finds served features that are unavailable, stale, or not what training computes (skew)."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from clickgate.config.monitoring import Monitoring
from clickgate.config.schema import TIME, Kind, Schema
from clickgate.config.values import format_duration
from clickgate.features.published import PublishedFeatures
from clickgate.features.store import FeatureStore
from clickgate.features.views import View, views
from clickgate.health.readings import Finding, Reading

_SKEW_ROWS = 1_000
_COUNT_TOLERANCE = 0.25
"""Counts are published a little after they fall due, so a served one may be a step behind."""


def skew(
    rows: pl.DataFrame, schema: Schema, features: FeatureStore, state: PublishedFeatures
) -> dict[str, float]:
    """For each field, the share of rows that were served another value than training would see."""
    if not schema.store_fields:
        return {}
    served = rows.sample(min(rows.height, _SKEW_ROWS), seed=0)
    # A log without timestamps is always served the latest values.
    asked = served[[*([TIME] if schema.columns.time else []), *(field.name for field in schema.log_fields)]]
    trained = features.join(asked, schema)
    # A request without a time gets an old log's last counts, and training keeps them.
    paused = {name for name, table in state.tables.items() if table.paused_at and schema.columns.time}
    at_log_end = features.join(asked.drop(TIME), schema) if paused else trained
    shares = {}
    for view in views(schema):
        for name, kind in view.fields:
            same = _are_alike(view, kind, served[name], trained[name])
            if view.name in paused:
                same |= _are_alike(view, kind, served[name], at_log_end[name])
            shares[name] = 1 - int(same.sum()) / served.height
    return shares


def _are_alike(view: View, kind: Kind, served: pl.Series, trained: pl.Series) -> pl.Series:
    same = served.eq_missing(trained)
    if kind == "numeric":
        tolerance = _COUNT_TOLERANCE if view.rolling else 1e-6
        same |= ((served - trained).abs() <= tolerance * trained.abs()).fill_null(False)
    elif view.recent:
        unserved = trained.list.set_difference(served.fill_null([])).list.len()
        same |= (unserved <= (_COUNT_TOLERANCE * trained.list.len()).ceil()).fill_null(False)
    return same


def faults(reading: Reading, settings: Monitoring) -> Iterator[Finding]:
    """The findings on a reading's share of degraded rows, its features' age and its skew."""
    if reading.rows < settings.min_rows:
        return
    thresholds = settings.thresholds
    if reading.degraded and reading.degraded > thresholds.degraded:
        detail = f"{reading.degraded:.0%} of rows were scored without some features"
        yield Finding(kind="degraded", detail=detail)
    if reading.feature_age and timedelta(seconds=reading.feature_age) > thresholds.feature_age:
        age = f"{reading.feature_age / 3600:.1f}h old (limit {format_duration(thresholds.feature_age)})"
        yield Finding(kind="freshness", detail=f"Features are stale: even the freshest are {age}")
    for name, share in reading.skew.items():
        if share > thresholds.skew and name not in settings.ignore:
            detail = f"{name} was served differently from how training computes it on {share:.0%} of rows"
            yield Finding(kind="skew", column=name, detail=detail)
