"""Whether today's champion is healthy, and as of when. Every page and command shows this one answer."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from clickgate.config import Config
from clickgate.config.monitoring import Monitoring
from clickgate.config.values import Frozen
from clickgate.health import history
from clickgate.health.readings import MIN_CLICKS, Window
from clickgate.health.state import Episode, load_state
from clickgate.objectives import task_of
from clickgate.registry import deployments
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

Level = Literal["healthy", "alerting", "unknown"]
_SURELY = 1.645
"""Standard errors."""


class LastMeasured(Frozen):
    """How a version did in the last window that it served as champion."""

    version: str
    end: datetime
    auc: float | None
    calibration: float | None
    findings: int

    @property
    def text(self) -> str:
        auc = "" if self.auc is None else f"AUC {self.auc:.2f} and "
        findings = f"{self.findings or 'no'} finding{'s' * (self.findings != 1)}"
        return f"{self.version} was last measured at {self.end:%F %R} UTC, with {auc}{findings}."


class Health(Frozen):
    level: Level
    headline: str
    explanation: str
    as_of: datetime | None = None
    """The end of the last window that closed."""
    alerts: tuple[Episode, ...] = ()
    champion: LastMeasured | None = None
    waiting: str | None = None
    """Why lasting drift has not yet led to retraining."""


def health(storage: Storage, config: Config) -> Health:
    changes, state = deployments.history(storage.ledger), load_state(storage.ledger)
    champion, window = changes[-1].state.champion if changes else None, state.last_window
    if champion is None:
        return Health(level="unknown", headline="No champion yet", explanation="Nothing is served.")
    if window is None:
        return Health(level="unknown", headline="No window has closed yet", explanation=_windows(config))
    since = _champion_since(changes)
    measured = last_measured(storage.ledger, config.monitoring, champion)
    is_measured = measured is not None and measured.end > since
    alerts = tuple(episode for episode in state.episodes.values() if episode.concerns(champion))
    doubts = []
    if _is_overdue(storage, config, window):
        doubts.append(("Out of date", f"Monitoring has closed no window since {window.end:%F %R} UTC."))
    if not is_measured:
        unmeasured = (
            f"{champion} has been the champion since {since:%F %R} UTC, and no window has judged it since."
        )
        doubts.append(("Not measured yet", f"{unmeasured} {measured.text}" if measured else unmeasured))
    elif measured and measured.end < window.end:
        too_few = f"The last window had fewer than {config.monitoring.min_rows:,} rows to judge."
        doubts.append(("Too little traffic", f"{too_few} {measured.text}"))
    if window.provisional:
        late = "Feedback has lately come late, so the last window is judged once its own is in."
        doubts.append(("Waiting for clicks", late))
    elif not doubts and task_of(config.log_schema).predicts_clicks:
        doubts += _doubts_on_quality(config.monitoring, champion, window)
    level: Level = "alerting" if alerts else "unknown" if doubts else "healthy"
    counted = f"{len(alerts)} open alert{'s' * (len(alerts) > 1)}"
    return Health(
        level=level,
        headline=counted if alerts else doubts[0][0] if doubts else "Healthy",
        explanation=" ".join(text for _, text in doubts) or f"{champion} as of {window.end:%F %R} UTC.",
        as_of=window.end,
        alerts=alerts,
        champion=measured,
        waiting=state.waiting if state.streak and state.streak.version == champion else None,
    )


def _doubts_on_quality(monitoring: Monitoring, champion: str, window: Window) -> Iterator[tuple[str, str]]:
    """No alert is not enough: the labels must have shown that the champion ranks better than chance."""
    quality = next(
        (r.quality for r in window.readings if (r.version, r.role) == (champion, "champion")), None
    )
    rows, clicks = (quality.rows, quality.clicks or 0) if quality else (0, 0)
    is_enough = rows >= monitoring.min_rows and min(clicks, rows - clicks) >= MIN_CLICKS
    if not (is_enough and quality and quality.auc is not None):
        counts = f"{rows:,} shown rows and {clicks:,} clicks"
        yield "Quality not measured", f"The last window had {counts} of {champion}, too few to judge it."
    # The standard error of the AUC of scores that are random (Mann and Whitney).
    elif quality.auc <= 0.5 + _SURELY * math.sqrt((rows + 1) / (12 * clicks * (rows - clicks))):
        yield "No better than chance", f"{champion} had an AUC of {quality.auc:.3f} on {rows:,} shown rows."


def last_measured(ledger: Ledger, monitoring: Monitoring, version: str) -> LastMeasured | None:
    window = history.last_as_champion(ledger, monitoring, version)
    if window is None:
        return None
    reading = next(r for r in window.readings if (r.version, r.role) == (version, "champion"))
    return LastMeasured(
        version=version,
        end=window.end,
        auc=reading.quality.auc if reading.quality else None,
        calibration=reading.quality.calibration if reading.quality else None,
        findings=len(reading.findings),
    )


def _champion_since(changes: list[deployments.Deployment]) -> datetime:
    first = changes[-1]
    for change in reversed(changes):
        if change.state.champion != first.state.champion:
            break
        first = change
    assert first.created  # only the state before the first row has none
    return first.created


def _is_overdue(storage: Storage, config: Config, last: Window) -> bool:
    """The next window has been ready to close for two of monitoring's periods."""
    ready = last.end + config.monitoring.window + config.clicks.wait
    return storage.now() > ready + 2 * (config.schedules.monitor or config.monitoring.window)


def _windows(config: Config) -> str:
    shown = config.model_dump(mode="json", include={"monitoring": {"window"}, "clicks": {"wait"}})
    return (
        f"Monitoring judges served traffic in windows of {shown['monitoring']['window']}. The first closes "
        f"when monitoring runs {shown['clicks']['wait']} or more after its end, so that its clicks are in."
    )
