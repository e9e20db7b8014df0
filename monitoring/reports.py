"""Builds the Evidently report on a window or file: the figures that panels plot, tables, and charts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import pandas as pd
from evidently import Report, Run

from clickgate.config.schema import SCORE
from clickgate.health.acting.alerts import window_alerts
from clickgate.health.measuring.assessment import Assessment
from clickgate.health.readings import Finding, JudgedWindow, Reading, Window
from clickgate.monitoring.metrics import Figure, table

TRAFFIC, CLOSED, FILE = "traffic", "closed", "file"
PLOTTED_COLUMNS = 6
"""A panel has at most this many lines, because the UI has six colours."""

_Point = tuple[str, str, float | None]
"""The name that a panel asks for, the series within the panel, and the value."""

_QUALITY = ("auc", "normalised_entropy", "calibration")


def of_closed_window(window: JudgedWindow, assessments: Sequence[Assessment]) -> Run:
    """The report bears the window's end as its time, as the window does on our own pages."""
    counts = window.tally.model_dump(exclude={"served", "fault"})
    points: list[_Point] = [] if window.readings else [("rows", "no traffic", 0)]
    points += [("feedback", name.replace("_", " "), count) for name, count in counts.items()]
    points += [("alerts", *kind) for kind in (Counter(a.kind for a in window.alerts) or {"drift": 0}).items()]
    lines = _lines(window.alerts)
    if window.doubt or not lines:
        lines.append([window.doubt or window.state, window.explanation])
    tags = [TRAFFIC, CLOSED, "alert" if window.alerts else window.state]
    return _report(_span(window), window.end, tags, assessments, lines, points)


def of_open_window(window: Window, assessments: Sequence[Assessment]) -> Run:
    alerts = window_alerts(window)
    lines = [*_lines(alerts), ["not judged", "The window is judged once it has closed."]]
    tags = [TRAFFIC, "open", *(["alert"] if alerts else [])]
    return _report(f"{_span(window)}, still open", window.end, tags, assessments, lines, [])


def of_file(name: str, now: datetime, assessment: Assessment) -> Run:
    reading = assessment.reading
    calm = ["", "Nothing is out of line."] if reading.is_drift_judged else ["not judged", "Too few rows."]
    return _report(name, now, [FILE], [assessment], _lines(reading.findings) or [calm], [])


def _report(
    title: str,
    time: datetime,
    tags: list[str],
    assessments: Sequence[Assessment],
    findings: list[list[str]],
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
    report, charted = run.to_snapshot_model(), set[str]()
    report.widgets = [*table(f"Findings: {title}", ["Kind", "What"], findings), *_quality_table(readings)]
    for reading, charts, *_ in assessments:
        # The versions of one window see the same traffic, so a calm column is drawn only for the first.
        wanted = [name for name in charts if name not in charted or name in (SCORE, *reading.drifted)]
        report.widgets += [*_column_table(reading), *(widget for name in wanted for widget in charts[name])]
        charted.update(wanted)
    return Run.load_model(report)


def _span(window: Window) -> str:
    return f"{window.start:%F %R} to {window.end:%F %R} UTC"


def _lines(findings: Sequence[Finding]) -> list[list[str]]:
    return [[finding.kind, finding.detail] for finding in findings]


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
    """A window has figures for every column, so that a column's line begins before anything goes wrong."""
    for column in reading.columns:
        if reading.role != FILE:
            yield "unknown", column.name, column.unknown
            yield "missing", column.name, column.missing
        # The panel of files plots all that it finds, so a file gives only its leading columns.
        if reading.role != FILE or column.drifted or column in reading.columns[:PLOTTED_COLUMNS]:
            yield "drift", column.name, column.distance
    for name, share in reading.skew.items():
        yield "skew", name, share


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
