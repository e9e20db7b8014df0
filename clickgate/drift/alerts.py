"""Turns a window's findings into alerts, and alerts into episodes that are each announced once."""

from collections.abc import Iterator, Sequence

from clickgate.config.monitoring import Monitoring
from clickgate.drift.readings import Alert, Finding
from clickgate.drift.state import Episode, Event, State, Window
from clickgate.feedback.closing import Tally

_QUIET_WINDOWS = 2
"""An episode ends after this many, so that a value near its threshold does not flap."""
_KEPT_UNDELIVERED = 200
_NEEDS_LABELS = {"auc", "entropy", "calibration"}


def alerts_of(window: Window) -> list[Alert]:
    """A shadow or canary meets the same traffic as the champion, so its findings would only repeat."""
    found: list[tuple[str | None, Finding]] = [(None, finding) for finding in _stream_faults(window.tally)]
    for index, reading in enumerate(window.readings):
        leads = index == 0 and reading.role == "champion"
        found += [(reading.version, f) for f in reading.findings if leads or f.kind == "version"]
    return [
        Alert(**finding.model_dump(), version=version, start=window.start, end=window.end)
        for version, finding in found
    ]


def with_alerts(state: State, window: Window, alerts: Sequence[Alert], settings: Monitoring) -> State:
    """Open an episode for each new alert, and end those that have gone quiet."""
    raised = {alert.key: alert for alert in alerts}
    episodes, events = {}, []
    for key, episode in state.episodes.items():
        quiet = 0 if key in raised else episode.quiet_windows + _could_tell(window, episode.alert, settings)
        if quiet < _QUIET_WINDOWS:
            episodes[key] = Episode(alert=episode.alert, quiet_windows=quiet)
        else:
            events.append(Event(time=window.end, kind="recovery", text=f"Over: {episode.alert.text}"))
    new = [alert for key, alert in raised.items() if key not in episodes]
    episodes |= {alert.key: Episode(alert=alert) for alert in new}
    events += [Event(time=window.end, kind="alert", text=alert.text) for alert in new]
    return announcing(state.but(episodes=episodes).noting(*events), new, settings)


def announcing(state: State, alerts: Sequence[Alert], settings: Monitoring) -> State:
    undelivered = (*state.undelivered, *alerts)[-_KEPT_UNDELIVERED:] if settings.webhook else ()
    return state.but(undelivered=undelivered)


def _could_tell(window: Window, alert: Alert, settings: Monitoring) -> bool:
    """A window without the rows to judge by says nothing about whether a problem is over."""
    if alert.kind == "traffic":
        return True
    return (window.tally.shown if alert.kind in _NEEDS_LABELS else window.tally.served) >= settings.min_rows


def _stream_faults(tally: Tally) -> Iterator[Finding]:
    withheld = f"{tally.withheld:,} shown impressions were kept out of training"
    if not tally.served:
        yield Finding(kind="traffic", detail="No traffic: the service logged no predictions")
    elif tally.fault == "no feedback":
        detail = f"The click stream has stopped: {tally.served:,} impressions got no feedback"
        yield Finding(kind="clicks", detail=detail)
    elif tally.fault == "no clicks":
        yield Finding(
            kind="clicks", detail=f"The click stream has stopped: for want of any click, {withheld}"
        )
    elif tally.fault == "only clicks":
        fix = "report shown ids too, or set `clicks.shown: predicted`"
        yield Finding(kind="clicks", detail=f"Only clicks come back, so {withheld}; {fix}")
