"""The dashboard: trend panels over the figures that each report carries."""

import functools
import uuid
from collections.abc import Sequence

from evidently.sdk.models import DashboardModel, DashboardPanelPlot, DashboardTabModel, PanelMetric
from evidently.sdk.panels import bar_plot_panel, line_plot_panel, text_panel

from clickgate.config import Config
from clickgate.health.readings import Window, column_history, notable_columns
from clickgate.monitoring.dashboard import PROJECT_ID
from clickgate.monitoring.metrics import Figure
from clickgate.monitoring.reports import CLOSED, FILE, PLOTTED_COLUMNS, TRAFFIC
from clickgate.objectives import objectives_of

# A dashboard is rewritten only when monitoring runs, so anything it said of the present could be stale.
_WHERE_HEALTH_IS = "Health, open alerts and what was done are on Overview. A point is a window's end."


def dashboard(config: Config, windows: Sequence[Window]) -> DashboardModel:
    """The panels. `windows` decide which columns they plot."""
    has_clicks = objectives_of(config.log_schema).main.task.predicts_clicks
    # The open-source UI shows no tabs, so headings divide one page.
    panels = [*_overview(windows, has_clicks), text_panel("Features"), *_features(windows)]
    if has_clicks:
        panels += [text_panel("Clicks"), *_clicks(bool(config.gate.slices))]
    note = "Each point is one file that was compared with the training rows"
    panels.append(_trend("Drift in files", "drift", note, tag=FILE, size="full"))
    for index, panel in enumerate(panels):
        panel.id = uuid.uuid5(PROJECT_ID, str(index))
    tab = DashboardTabModel(id=PROJECT_ID, title="Monitoring", panels=[panel.id for panel in panels])
    return DashboardModel(tabs=[tab], panels=panels)


def _overview(windows: Sequence[Window], has_clicks: bool) -> list[DashboardPanelPlot]:
    bars = functools.partial(bar_plot_panel, size="half", stacked=True)
    quality = [
        _trend("AUC", "auc", "On shown impressions whose click wait has passed"),
        _trend("Calibration", "calibration", "Predicted over observed clicks; 1 is right"),
    ]
    notable, seen = notable_columns(windows, PLOTTED_COLUMNS), column_history(windows)
    drifted = [name for name in notable if any(column.drifted for column in seen[name])]
    return [
        text_panel("Trends", _WHERE_HEALTH_IS),
        *(quality if has_clicks else []),
        # Each gets a panel of its own too, because the UI may give two lines nearly the same colour.
        *(_trend(f"Drift in {name}", "drift", "Distance from training", [name]) for name in drifted),
        _trend("Feature drift", "drift", "Distance from training: drifted and most used columns", notable),
        _trend("Score drift", "score_drift", "Distance of the scores from those on validation rows"),
        bars("Traffic", [_figure("rows")], "Rows scored, by version"),
        bars("Alerts", [_figure("alerts", CLOSED)], "Raised in each window, by kind"),
    ]


def _features(windows: Sequence[Window]) -> list[DashboardPanelPlot]:
    seen = column_history(windows)

    def most_moved(share: str) -> list[str]:
        shares = {name: [getattr(column, share) for column in seen[name]] for name in seen}
        ranks = {name: (max(found) - min(found), max(found)) for name, found in shares.items()}
        return sorted(ranks, key=ranks.__getitem__, reverse=True)[:PLOTTED_COLUMNS]

    unlearned = "Share of values that the model has not learned"
    return [
        _trend("Unknown values", "unknown", unlearned, most_moved("unknown")),
        _trend("Missing values", "missing", "Share of rows", most_moved("missing")),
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


def _trend(
    title: str, name: str, note: str, series: Sequence[str] = (), *, tag: str = TRAFFIC, size: str = "half"
) -> DashboardPanelPlot:
    """A panel with a line for each of `series`, or for every series of that figure if none is named."""
    lines = [_figure(name, tag, series=one) for one in series] or [_figure(name, tag)]
    return line_plot_panel(title, lines, note, size=size)


def _figure(name: str, tag: str = TRAFFIC, **labels: str) -> PanelMetric:
    return PanelMetric(
        metric=Figure.__name__, metric_labels={"name": name, **labels}, tags=[tag], legend="{{series}}"
    )
