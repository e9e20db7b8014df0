"""The dashboard: trend panels over the figures that each report carries."""

import functools
import uuid

from evidently.sdk.models import DashboardModel, DashboardPanelPlot, DashboardTabModel, PanelMetric
from evidently.sdk.panels import bar_plot_panel, line_plot_panel, text_panel

from clickgate.config import Config
from clickgate.health.state import MonitorState
from clickgate.monitoring.dashboard import PROJECT_ID
from clickgate.monitoring.metrics import Figure
from clickgate.monitoring.reports import CLOSED, FILE, TRAFFIC
from clickgate.objectives import task_of

_OWN_PANELS = 6
# A dashboard is rewritten only when monitoring runs, so anything it said of the present could be stale.
_WHERE_HEALTH_IS = (
    "Health, open alerts and what was done are on Overview in Airflow, and in clickgate status."
)


def dashboard(config: Config, state: MonitorState) -> DashboardModel:
    has_clicks = task_of(config.log_schema).predicts_clicks
    # The open-source UI shows no tabs, so headings divide one page.
    panels = [*_overview(state, has_clicks), text_panel("Features"), *_features()]
    if has_clicks:
        panels += [text_panel("Clicks"), *_clicks(bool(config.gate.slices))]
    note = "Each point is one `clickgate monitor FILE`"
    panels.append(_trend("Drift in files", "drift", note, tag=FILE, size="full"))
    for index, panel in enumerate(panels):
        panel.id = uuid.uuid5(PROJECT_ID, str(index))
    tab = DashboardTabModel(id=PROJECT_ID, title="Monitoring", panels=[panel.id for panel in panels])
    return DashboardModel(tabs=[tab], panels=panels)


def _overview(state: MonitorState, has_clicks: bool) -> list[DashboardPanelPlot]:
    bars = functools.partial(bar_plot_panel, size="half", stacked=True)
    quality = [
        _trend("AUC", "auc", "On shown impressions whose click wait has passed"),
        _trend("Calibration", "calibration", "Predicted over observed clicks; 1 is right"),
    ]
    return [
        text_panel("Trends", _WHERE_HEALTH_IS),
        *(quality if has_clicks else []),
        *_drifted_columns(state),
        _trend("Feature drift", "drift", "Distance from training: drifted columns and the most used ones"),
        _trend("Score drift", "score_drift", "Distance of the scores from those on validation rows"),
        bars("Traffic", [_figure("rows")], "Rows scored, by version"),
        bars("Alerts", [_figure("alerts", CLOSED)], "Raised in each window, by kind"),
    ]


def _features() -> list[DashboardPanelPlot]:
    return [
        _trend("Unknown values", "unknown", "Share of rows with a value that the model has not learned"),
        _trend("Missing values", "missing", "Share of rows"),
        _trend("Feature age", "feature_age", "Hours, for the freshest tenth of rows"),
        _trend("Skew", "skew", "Share of rows served another value than training computes"),
        _trend("Scored without some features", "degraded", "Share of rows"),
        _trend("Mean score", "mean_score", "By version"),
    ]


def _clicks(has_slices: bool) -> list[DashboardPanelPlot]:
    slices = [
        _trend("AUC by slice", "slice_auc", "The slices of gate.slices"),
        _trend("Calibration by slice", "slice_calibration", "Predicted over observed clicks"),
        _trend("Normalised entropy by slice", "slice_normalised_entropy", "Lower is better", size="full"),
    ]
    return [
        _trend("Normalised entropy", "normalised_entropy", "Lower is better; the base rate scores 1"),
        _trend("Feedback by window", "feedback", "Late and orphaned clicks label nothing"),
        *(slices if has_slices else []),
    ]


def _drifted_columns(state: MonitorState) -> list[DashboardPanelPlot]:
    """A panel for each: the UI chooses the colours, and may give two lines of one panel nearly the same."""
    alerts = (episode.alert for episode in state.episodes.values())
    columns = [alert.column for alert in alerts if alert.kind == "drift" and alert.column]
    return [
        line_plot_panel(f"Drift in {name}", [_figure("drift", series=name)], "Distance from training", "half")
        for name in columns[:_OWN_PANELS]
    ]


def _trend(title: str, name: str, note: str, *, tag: str = TRAFFIC, size: str = "half") -> DashboardPanelPlot:
    return line_plot_panel(title, [_figure(name, tag)], note, size=size)


def _figure(name: str, tag: str = TRAFFIC, **labels: str) -> PanelMetric:
    return PanelMetric(
        metric=Figure.__name__, metric_labels={"name": name, **labels}, tags=[tag], legend="{{series}}"
    )
