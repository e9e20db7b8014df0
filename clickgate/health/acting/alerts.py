"""Turns a window's findings into alerts, and alerts into episodes that are each announced once."""

from collections.abc import Iterator, Sequence

from clickgate.config.monitoring import Monitoring
from clickgate.health.readings import NEEDS_LABELS, Alert, Finding, JudgedWindow, Window
from clickgate.health.state import Episode, Event, MonitorState
from clickgate.labels.served.outcomes import WindowCounts

_QUIET_WINDOWS = 2
"""An episode ends after this many windows without its alert, so that a value near its limit does not flap."""
_KEPT_UNDELIVERED = 200


def window_alerts(window: Window) -> list[Alert]:
    """The faults of the streams and the champion's findings. A shadow's or canary's would repeat those."""
    found: list[tuple[str | None, Finding]] = []
    if not window.provisional:
        found += [(None, finding) for finding in _stream_faults(window.tally)]
    for reading in window.readings:
        leads = reading is window.champion
        found += [(reading.version, f) for f in reading.findings if leads or f.kind == "version"]
    return [
        Alert(**finding.model_dump(), version=version, start=window.start, end=window.end)
        for version, finding in found
    ]


def update_episodes(
    state: MonitorState, window: JudgedWindow, alerts: Sequence[Alert], settings: Monitoring
) -> MonitorState:
    """Open an episode for each new alert, and end those that have gone quiet or were another champion's."""
    raised = {alert.key: alert for alert in alerts}
    episodes, recoveries = {}, []
    for key, episode in state.episodes.items():
        quiet = 0 if key in raised else episode.quiet_windows + could_raise(window, episode.alert)
        if window.champion and not episode.concerns(window.champion.version):
            recoveries.append(f"Over, since {window.champion.version} is the champion: {episode.alert.text}")
        elif quiet < _QUIET_WINDOWS:
            episodes[key] = Episode(alert=raised.get(key, episode.alert), quiet_windows=quiet)
        else:
            recoveries.append(f"Over: {episode.alert.text}")
    new = [alert for key, alert in raised.items() if key not in episodes]
    episodes |= {alert.key: Episode(alert=alert) for alert in new}
    state = state.but(episodes=episodes).with_events(
        *(Event(time=window.end, kind="recovery", text=text, window=window.end) for text in recoveries),
        *(Event(time=window.end, kind="alert", text=alert.text, window=window.end) for alert in new),
    )
    return queue_for_webhook(state, new, settings)


def queue_for_webhook(state: MonitorState, alerts: Sequence[Alert], settings: Monitoring) -> MonitorState:
    undelivered = (*state.undelivered, *alerts)[-_KEPT_UNDELIVERED:] if settings.webhook else ()
    return state.but(undelivered=undelivered)


def could_raise(window: JudgedWindow, alert: Alert) -> bool:
    """Whether the window had the rows and labels to raise this alert, and so can show that it is over."""
    if alert.kind == "traffic":
        return True
    if alert.kind == "version":
        return window.tally.served >= window.min_rows
    if alert.kind == "clicks":
        return window.tally.shown >= window.min_rows and window.tally.clicks > 0 and not window.provisional
    if alert.kind in NEEDS_LABELS and alert.column and window.champion:
        further = window.champion.objectives.get(alert.column)
        return bool(further and further.limits) and not window.provisional
    if alert.kind in NEEDS_LABELS:
        return window.doubt in (None, "no better than chance")
    return window.doubt != "too little traffic"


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
