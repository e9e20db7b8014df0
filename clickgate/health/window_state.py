"""Decides whether a closed window is good, alerting or not judged.

The absence of alerts is not enough to be good. The champion must have served enough rows, and where it
predicts clicks, enough labels must have shown that it ranks better than chance.
"""

import math

from clickgate.config import Config
from clickgate.health.acting.alerts import window_alerts
from clickgate.health.readings import Doubt, JudgedWindow, Window, judged_quality
from clickgate.objectives import objectives_of

_Z_ONE_SIDED_95 = 1.645


def judge_window(window: Window, config: Config) -> JudgedWindow:
    min_rows = window.min_rows or config.monitoring.min_rows
    alerts = (*window_alerts(window), *filter(None, [window.withdrawal]))
    doubt, explanation = _doubt(window, min_rows, objectives_of(config.log_schema).main.task.predicts_clicks)
    return JudgedWindow(
        **(dict(window) | {"min_rows": min_rows}),
        state="alerting" if alerts else "not judged" if doubt else "good",
        doubt=doubt,
        explanation=explanation if doubt or alerts else f"{explanation} Nothing was out of line.",
        alerts=alerts,
    )


def _doubt(window: Window, min_rows: int, predicts_clicks: bool) -> tuple[Doubt | None, str]:
    """What keeps the window from being good, if anything, and a sentence on what it was judged on."""
    champion = window.champion
    if champion is None:
        return "too little traffic", "The champion served nothing in the window."
    name, rows = champion.version, champion.rows
    if rows < min_rows:
        return "too little traffic", f"{name} served {rows:,} rows, and judging takes {min_rows:,}."
    if champion.columns and not champion.is_drift_judged:
        return "too little traffic", f"Too few of the {rows:,} rows of {name} could be compared."
    if window.provisional:
        return "waiting for clicks", "Feedback has lately come late, so the window waits for its own."
    if not predicts_clicks:
        return None, f"{name} was judged on the features and scores of {rows:,} rows."
    shown, clicks = (champion.quality.rows, champion.quality.clicks or 0) if champion.quality else (0, 0)
    quality = judged_quality(champion, min_rows)
    if quality is None or quality.auc is None:
        counts = f"{shown:,} shown rows and {clicks:,} clicks"
        return "quality not measured", f"The window had {counts} of {name}, too few to judge it."
    # The standard error of the AUC of random scores (Mann and Whitney, 1947, "On a Test of Whether one of
    # Two Random Variables is Stochastically Larger than the Other").
    error = math.sqrt((shown + 1) / (12 * clicks * (shown - clicks)))
    measured = f"{name} had an AUC of {quality.auc:.3f} on {shown:,} shown rows."
    return (None if quality.auc > 0.5 + _Z_ONE_SIDED_95 * error else "no better than chance"), measured
