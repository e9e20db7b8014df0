"""The Evidently report behind a point: the figures that panels plot, our tables, and its drift charts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import pandas as pd
from evidently import Report, Run

from clickgate.health.acting.alerts import window_alerts
from clickgate.health.measuring.assessment import Assessment
from clickgate.health.readings import ColumnReading, Finding, Reading, Window
from clickgate.monitoring.metrics import Figure, table

TRAFFIC, CLOSED, FILE = "traffic", "closed", "file"

_Point = tuple[str, str, float | None]
"""The name that a panel asks for, the series within the panel, and the value."""

_PLOTTED_COLUMNS = 4
"""The UI has six colours, and drifted columns are plotted too."""
_QUALITY = ("auc", "normalised_entropy", "calibration")


def of_window(window: Window, assessments: Sequence[Assessment], *, closed: bool) -> Run:
    title = f"{window.start:%F %R} to {window.end:%F %R} UTC" + ("" if closed else ", still open")
    alerts = window_alerts(window)
    points: list[_Point] = [] if window.readings else [("rows", "no traffic", 0)]
    if closed:
        counts = window.tally.model_dump(exclude={"served", "fault"})
        points += [("feedback", name.replace("_", " "), count) for name, count in counts.items()]
        points += [("alerts", *kind) for kind in (Counter(a.kind for a in alerts) or {"drift": 0}).items()]
    tags = [TRAFFIC, CLOSED if closed else "open", *(["alert"] if alerts else [])]
    return _report(title, window.start, tags, assessments, alerts, points)


def of_file(name: str, now: datetime, assessment: Assessment) -> Run:
    return _report(name, now, [FILE], [assessment], assessment.reading.findings, [])


def _report(
    title: str,
    time: datetime,
    tags: list[str],
    assessments: Sequence[Assessment],
    findings: Sequence[Finding],
    points: list[_Point],
) -> Run:
    readings = [assessment.reading for assessment in assessments]
    points = [*points, *(point for reading in readings for point in _version_figures(reading))]
    points += _column_figures(readings[0]) if readings else []
    values = {f"{name}: {series}": round(value, 4) for name, series, value in points if value is not None}
    figures = [Figure(name=name, series=series) for name, series, value in points if value is not None]
    roles = {reading.role: reading.version for reading in reversed(readings)}
    time = time.replace(tzinfo=None)  # The UI compares it with the naive times of its date filter.
    run = Report(figures, roles, tags).run(pd.DataFrame({"value": values}), timestamp=time, name=title)

    # Figures are for the dashboard. The report's own page shows tables and charts in their place.
    report = run.to_snapshot_model()
    found = [[finding.kind, finding.detail] for finding in findings] or [["", "Nothing is out of line."]]
    report.widgets = [*table(f"Findings: {title}", ["Kind", "What"], found), *_quality_table(readings)]
    for reading, charts, _ in assessments:
        report.widgets += [*_column_table(reading), *(widget for chart in charts for widget in chart)]
    return Run.load_model(report)


def _version_figures(reading: Reading) -> Iterator[_Point]:
    series = _title(reading)
    yield "rows", series, reading.rows
    yield "score_drift", series, reading.score_distance
    yield "mean_score", series, reading.mean_score
    yield "degraded", series, reading.degraded
    yield "feature_age", series, reading.feature_age and reading.feature_age / 3_600
    for name in _QUALITY:
        yield name, series, getattr(reading.quality, name, None)
        for part, measures in reading.slices.items():
            yield f"slice_{name}", f"{part} ({reading.version})", getattr(measures, name)


def _column_figures(reading: Reading) -> Iterator[_Point]:
    """Of many columns, a panel shows those that matter; the report behind it has them all."""
    judged = [column for column in reading.columns if column.limit is not None]
    for column in _notable(judged or reading.columns):
        yield "drift", column.name, column.distance
    for rate in ("unknown", "missing"):
        for column in _notable([column for column in reading.columns if getattr(column, rate)]):
            yield rate, column.name, getattr(column, rate)
    for name, share in reading.skew.items():
        yield "skew", name, share


def _notable(columns: Sequence[ColumnReading]) -> list[ColumnReading]:
    leaned_on = sorted(columns, key=lambda column: -column.reliance)[:_PLOTTED_COLUMNS]
    return [column for column in columns if column.drifted or column in leaned_on]


def _quality_table(readings: Sequence[Reading]) -> list[Any]:
    names = (*_QUALITY, "rmse")
    lines = [
        [_title(reading), part, f"{m.rows:,}", *(_cell(getattr(m, name), ".4f") for name in names)]
        for reading in readings
        if reading.quality
        for part, m in {"all": reading.quality, **reading.slices}.items()
    ]
    header = ["Version", "Slice", "Rows", "AUC", "Normalised entropy", "Calibration", "RMSE"]
    return table("Quality", header, lines)


def _column_table(reading: Reading) -> list[Any]:
    lines = [
        [c.name, "drifted" * c.drifted, f"{c.distance:.3f}", _cell(c.limit, ".3f")]
        + [_cell(share, ".1%") for share in (c.reliance, c.unknown, c.missing, reading.skew.get(c.name))]
        for c in reading.columns
    ]
    header = ["Column", "Status", "Distance", "Limit", "Reliance", "Unknown", "Missing", "Skew"]
    return table(f"Columns: {_title(reading)}, {reading.rows:,} rows", header, lines)


def _title(reading: Reading) -> str:
    return reading.version if reading.role in ("champion", FILE) else f"{reading.version} {reading.role}"


def _cell(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)
