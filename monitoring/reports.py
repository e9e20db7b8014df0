"""The Evidently report behind a point: the figures that panels plot, our tables, and its drift charts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from evidently.core.metric_types import MetricConfig, SingleValue, render_widgets, single_value_location
from evidently.core.serialization import ReportModel, SnapshotModel
from evidently.legacy.model.widget import BaseWidgetInfo
from evidently.legacy.renderers.html_widgets import group_widget, header_text, table_data

from clickgate.drift.readings import ColumnReading, Finding, Reading
from clickgate.drift.state import Window
from clickgate.measures.metrics import Measures
from clickgate.monitoring.assessment import Assessment

FIGURE = "evidently:metric_v2:Figure"
TRAFFIC, CLOSED, FILE = "traffic", "closed", "file"

Figure = tuple[str, str, float | None]
"""The name that a panel asks for, the series within the panel, and the value."""

_PLOTTED_COLUMNS = 4
"""The UI has six colours, and drifted columns are plotted too."""
_QUALITY = ("auc", "normalised_entropy", "calibration")


def of_window(
    window: Window, assessments: Sequence[Assessment], alerts: Sequence[Finding], *, closed: bool = True
) -> SnapshotModel:
    title = f"{window.start:%F %R} to {window.end:%F %R} UTC" + ("" if closed else ", still open")
    figures: list[Figure] = [] if window.readings else [("rows", "no traffic", 0)]
    if closed:
        counts = window.tally.model_dump(
            include={"shown", "clicks", "late_clicks", "orphaned_clicks", "withheld"}
        )
        figures += [("feedback", name.replace("_", " "), count) for name, count in counts.items()]
        figures += [
            ("alerts", kind, n) for kind, n in (Counter(a.kind for a in alerts) or {"drift": 0}).items()
        ]
    tags = [TRAFFIC, CLOSED if closed else "open", *(["alert"] if alerts else [])]
    return _report(title, window.start, tags, assessments, alerts, figures)


def of_file(name: str, now: datetime, assessment: Assessment) -> SnapshotModel:
    return _report(name, now, [FILE], [assessment], assessment.reading.findings, [])


def as_html(report: SnapshotModel) -> str:
    return str(render_widgets([group_widget(title="", widgets=report.widgets)], as_iframe=False))


def _report(
    title: str,
    time: datetime,
    tags: list[str],
    assessments: Sequence[Assessment],
    findings: Sequence[Finding],
    figures: list[Figure],
) -> SnapshotModel:
    readings = [assessment.reading for assessment in assessments]
    figures = [*figures, *(figure for reading in readings for figure in _version_figures(reading))]
    figures += _column_figures(readings[0]) if readings else []
    results = {
        f"{name}/{series}": _result(name, series, value)
        for name, series, value in figures
        if value is not None
    }

    found = [[finding.kind, finding.detail] for finding in findings] or [["", "Nothing is out of line."]]
    widgets = [
        header_text(label=title),
        table_data(title="Findings", column_names=["Kind", "What"], data=found),
    ]
    widgets += _quality_table(readings)
    for assessment in assessments:
        widgets += _column_table(assessment.reading)
        widgets += [widget for chart in assessment.charts for widget in chart.widgets]
    return SnapshotModel(
        report=ReportModel(items=[]),
        name=title,
        # The UI compares times with the naive ones of its date filter.
        timestamp=time.replace(tzinfo=None),
        metadata={reading.role: reading.version for reading in reversed(readings)},
        tags=tags,
        metric_results=results,
        top_level_metrics=list(results),
        widgets=widgets,
        tests_widgets=[],
    )


def _version_figures(reading: Reading) -> Iterator[Figure]:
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


def _column_figures(reading: Reading) -> Iterator[Figure]:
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


def _result(name: str, series: str, value: float) -> SingleValue:
    config = MetricConfig(
        metric_id=f"{name}/{series}", params={"type": FIGURE, "name": name, "series": series}
    )
    return SingleValue(
        value=round(value, 4),
        display_name=f"{name}: {series}",
        metric_value_location=single_value_location(config),
    )


def _quality_table(readings: Sequence[Reading]) -> Iterator[BaseWidgetInfo]:
    def line(reading: Reading, part: str, measures: Measures) -> list[str]:
        values = (getattr(measures, name) for name in (*_QUALITY, "rmse"))
        return [_title(reading), part, f"{measures.rows:,}", *(_cell(value, ".4f") for value in values)]

    lines = [
        line(reading, part, measures)
        for reading in readings
        if reading.quality
        for part, measures in {"all": reading.quality, **reading.slices}.items()
    ]
    if lines:
        header = ["Version", "Slice", "Rows", "AUC", "Normalised entropy", "Calibration", "RMSE"]
        yield table_data(title="Quality", column_names=header, data=lines)


def _column_table(reading: Reading) -> Iterator[BaseWidgetInfo]:
    lines = [
        [
            column.name,
            "drifted" if column.drifted else "",
            f"{column.distance:.3f}",
            _cell(column.limit, ".3f"),
            *(
                _cell(share, ".1%")
                for share in (column.reliance, column.unknown, column.missing, reading.skew.get(column.name))
            ),
        ]
        for column in reading.columns
    ]
    if lines:
        header = ["Column", "", "Distance", "Limit", "Reliance", "Unknown", "Missing", "Skew"]
        yield table_data(
            title=f"Columns: {_title(reading)}, {reading.rows:,} rows", column_names=header, data=lines
        )


def _title(reading: Reading) -> str:
    return reading.version if reading.role in ("champion", FILE) else f"{reading.version} {reading.role}"


def _cell(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)
