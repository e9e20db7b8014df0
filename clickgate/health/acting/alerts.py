"""Turns a window's findings into alerts, and alerts into episodes that are each announced once."""

from collections.abc import Iterator, Sequence

from clickgate.config.monitoring import Monitoring
from clickgate.health.readings import NEEDS_LABELS, Alert, Finding, Window
from clickgate.health.state import Episode, Event, MonitorState
from clickgate.labels.served.outcomes import WindowCounts

_QUIET_WINDOWS = 2
"""An episode ends after this many, so that a value near its threshold does not flap."""
_KEPT_UNDELIVERED = 200


def window_alerts(window: Window) -> list[Alert]:
    """Faults, and the champion's findings. A shadow or canary would only repeat those."""
    found: list[tuple[str | None, Finding]] = []
    if not window.provisional:
        found += [(None, finding) for finding in _stream_faults(window.tally)]
    for index, reading in enumerate(window.readings):
        leads = index == 0 and reading.role == "champion"
        found += [(reading.version, f) for f in reading.findings if leads or f.kind == "version"]
    return [
        Alert(**finding.model_dump(), version=version, start=window.start, end=window.end)
        for version, finding in found
    ]


def update_episodes(
    state: MonitorState, window: Window, alerts: Sequence[Alert], settings: Monitoring
) -> MonitorState:
    """Open an episode for each new alert, and end those that have gone quiet or were another champion's."""
    raised = {alert.key: alert for alert in alerts}
    champion = next((r.version for r in window.readings[:1] if r.role == "champion"), None)
    episodes, events = {}, []
    for key, episode in state.episodes.items():
        quiet = 0 if key in raised else episode.quiet_windows + _can_judge(window, episode.alert, settings)
        if champion and not episode.concerns(champion):
            text = f"Over, since {champion} is the champion: {episode.alert.text}"
            events.append(Event(time=window.end, kind="recovery", text=text))
        elif quiet < _QUIET_WINDOWS:
            episodes[key] = Episode(alert=raised.get(key, episode.alert), quiet_windows=quiet)
        else:
            events.append(Event(time=window.end, kind="recovery", text=f"Over: {episode.alert.text}"))
    new = [alert for key, alert in raised.items() if key not in episodes]
    episodes |= {alert.key: Episode(alert=alert) for alert in new}
    events += [Event(time=window.end, kind="alert", text=alert.text) for alert in new]
    return queue_for_webhook(state.but(episodes=episodes).with_events(*events), new, settings)


def queue_for_webhook(state: MonitorState, alerts: Sequence[Alert], settings: Monitoring) -> MonitorState:
    undelivered = (*state.undelivered, *alerts)[-_KEPT_UNDELIVERED:] if settings.webhook else ()
    return state.but(undelivered=undelivered)


def _can_judge(window: Window, alert: Alert, settings: Monitoring) -> bool:
    """A window with too few rows cannot show that a problem is over."""
    if alert.kind == "traffic":
        return True
    if alert.kind in NEEDS_LABELS or alert.kind == "clicks":
        return window.tally.shown >= settings.min_rows and not window.provisional
    return window.tally.served >= settings.min_rows


def _stream_faults(tally: WindowCounts) -> Iterator[Finding]:
    withheld = f"{tally.withheld:,} shown impressions wait for their labels"
    if not tally.served:
        yield Finding(kind="traffic", detail="No traffic: the service logged no predictions")
    elif tally.fault == "no feedback":
        detail = f"The click stream has stopped: {tally.served:,} impressions got no feedback"
        yield Finding(kind="clicks", detail=detail)
    elif tally.fault == "no clicks":
        detail = f"The click stream has stopped: for want of any click, {withheld}"
        yield Finding(kind="clicks", detail=detail)
    elif tally.fault == "only clicks":
        fix = "report shown ids too, or set `clicks.shown: predicted`"
        yield Finding(kind="clicks", detail=f"Only clicks come back, so {withheld}; {fix}")
