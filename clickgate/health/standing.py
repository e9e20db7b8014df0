"""Whether today's champion is healthy, and as of when. Every page and command shows this one answer."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Literal

from clickgate.config import Config
from clickgate.config.monitoring import Monitoring
from clickgate.config.values import Frozen, format_duration
from clickgate.health import history, training_runs
from clickgate.health.readings import JudgedWindow, WindowState, judged_quality
from clickgate.health.state import Episode, MonitorState, load_state
from clickgate.health.training_runs import TrainingRun
from clickgate.health.window_state import judge_window
from clickgate.registry import deployments, marks
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

Level = Literal["healthy", "alerting", "unknown"]
_Reason = tuple[str, str]
"""Why a champion cannot be called healthy: a headline, and the sentences that explain it."""


class LastMeasured(Frozen):
    """How a version did in the last window in which it was judged as champion."""

    version: str
    end: datetime
    auc: float | None
    """This and `calibration` are None if that window had too few labels."""
    calibration: float | None
    findings: int

    @property
    def text(self) -> str:
        auc = "" if self.auc is None else f"AUC {self.auc:.2f} and "
        findings = f"{self.findings or 'no'} finding{'s' * (self.findings != 1)}"
        return f"{self.version} was last measured at {self.end:%F %R} UTC, with {auc}{findings}."


class Health(Frozen):
    """How today's champion is doing on live traffic."""

    level: Level
    """It is `healthy` only if the last window judged this champion, on enough rows, and found it good."""
    headline: str
    explanation: str
    as_of: datetime | None = None
    """The end of the last window that closed."""
    window_state: WindowState | None = None
    """The state of that window."""
    alerts: tuple[Episode, ...] = ()
    """The open alerts of the champion and of the streams of traffic and clicks."""
    champion: LastMeasured | None = None
    waiting: str | None = None
    """Why lasting drift has not yet led to retraining."""
    retraining: str | None = None
    """A sentence that says that retraining is due, or what it waits for."""
    training: TrainingRun | None = None
    """The training that is running now."""


def health(storage: Storage, config: Config) -> Health:
    ledger = storage.ledger
    changes, state, run = deployments.history(ledger), load_state(ledger), training_runs.latest(ledger)
    training = run if run and run.is_running else None
    champion = changes[-1].state.champion if changes else None
    if champion is None:
        nothing = "Nothing is served."
        return Health(level="unknown", headline="No champion yet", explanation=nothing, training=training)
    window = judge_window(state.last_window, config) if state.last_window else None
    measured = last_measured(ledger, config.monitoring, champion)
    alerts = tuple(episode for episode in state.episodes.values() if episode.concerns(champion))
    reasons = [*_reasons_for_doubt(config, storage.now(), changes, window, measured)]
    if marked := marks.of(ledger, champion):
        reasons.insert(
            0, ("Rests on a removed batch", f"{marks.in_words(marked)} Train a version to replace it.")
        )
    level: Level = "alerting" if alerts else "unknown" if reasons else "healthy"
    counted = f"{len(alerts)} open alert{'s' * (len(alerts) > 1)}"
    as_of = f"{champion} as of {window.end:%F %R} UTC." if window else ""
    has_drifted = state.streak is not None and state.streak.version == champion
    return Health(
        level=level,
        headline=counted if alerts else reasons[0][0] if reasons else "Healthy",
        explanation=" ".join(text for _, text in reasons) or as_of,
        as_of=window.end if window else None,
        window_state=window.state if window else None,
        alerts=alerts,
        champion=measured,
        waiting=state.waiting if has_drifted and not state.retraining_due else None,
        retraining=_retraining(state, run) if has_drifted else None,
        training=training,
    )


def last_measured(ledger: Ledger, monitoring: Monitoring, version: str) -> LastMeasured | None:
    found = history.last_as_champion(ledger, monitoring, version)
    if found is None:
        return None
    window, reading = found
    quality = judged_quality(reading, window.min_rows or monitoring.min_rows)
    return LastMeasured(
        version=version,
        end=window.end,
        auc=quality.auc if quality else None,
        calibration=quality.calibration if quality else None,
        findings=len(reading.findings),
    )


def _reasons_for_doubt(
    config: Config,
    now: datetime,
    changes: Sequence[deployments.Deployment],
    window: JudgedWindow | None,
    measured: LastMeasured | None,
) -> Iterator[_Reason]:
    """Yields nothing only if the last window is recent, judged today's champion, and left no doubt."""
    length, wait = config.monitoring.window, config.clicks.wait
    if window is None:
        windows = f"Monitoring judges served traffic in windows of {format_duration(length)}."
        first = f"The first closes when monitoring runs {format_duration(wait)} or more after its end"
        yield "No window has closed yet", f"{windows} {first}, so that its clicks are in."
        return
    # Monitoring is overdue once the next window has been ready to close for two of its periods.
    if now > window.end + length + wait + 2 * (config.schedules.monitor or length):
        yield "Out of date", f"Monitoring has closed no window since {window.end:%F %R} UTC."
    champion, earlier = changes[-1].state.champion, f" {measured.text}" if measured else ""
    *_, promotion = takewhile(lambda change: change.state.champion == champion, reversed(changes))
    assert promotion.created  # Only the state before the ledger's first row has no time.
    if measured is None or measured.end <= promotion.created:
        since = f"{champion} has been the champion since {promotion.created:%F %R} UTC"
        yield "Not measured yet", f"{since}, and no window has judged it since.{earlier}"
    elif window.champion and window.champion.version != champion:
        other = f"At the end of the last window, {window.champion.version} was serving and not {champion}."
        yield "Not measured yet", other + earlier
    elif window.doubt:
        yield window.doubt.capitalize(), window.explanation + earlier * (measured.end < window.end)


def _retraining(state: MonitorState, run: TrainingRun | None) -> str | None:
    if not state.retraining_due:
        return state.waiting and f"Retraining waits: {state.waiting}."
    if run and run.answers == state.retraining_due and (run.finished or run.is_running):
        return None
    return "Retraining is due. The next run of monitor_drift starts it, unless you train first."
