"""Keeps monitoring true to labels that change after their window has closed.

A window whose clicks have changed by more than a few is measured again. Alerts and the case for retraining
are then what they would have been with those clicks from the start.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from clickgate.config import Config
from clickgate.health.acting import retraining
from clickgate.health.acting.alerts import could_raise, queue_for_webhook, update_episodes, window_alerts
from clickgate.health.readings import NEEDS_LABELS, Alert, Reading, Window
from clickgate.health.state import Event, Lateness, MonitorState
from clickgate.health.window_state import judge_window
from clickgate.ingestion.stored.corrections import is_small
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.storage.ledger import Ledger

_LONGEST_DELAY = timedelta(days=2)
_LEAST_MATURITY = 0.1
_REVISED = NEEDS_LABELS | {"clicks"}


def has_changed(before: WindowCounts, after: WindowCounts) -> bool:
    """Whether the labels have changed enough to change what they show."""
    pairs = ((before.clicks, after.clicks), (before.shown, after.shown))
    return before.fault != after.fault or not all(is_small(abs(new - old), new) for old, new in pairs)


def has_matured(before: Mapping[str, float], today: Mapping[str, float]) -> bool:
    """Whether so many more of some objective's events have come that a window is worth measuring again.

    Since their share must double each time, or become complete, a window is measured only a few times.
    """
    return any(
        share >= max(2 * before.get(name, 0), _LEAST_MATURITY)
        or share == 1 > before.get(name, 0) + _LEAST_MATURITY
        for name, share in today.items()
    )


def noting_lateness(state: MonitorState, window: Window, today: WindowCounts, now: datetime) -> MonitorState:
    """Remember that feedback came this late. That is expected to recur for twice as long as it took."""
    before, delay = window.tally, min(now - window.end, _LONGEST_DELAY)
    if today.clicks <= before.clicks and today.shown <= before.shown:
        return state
    blank = Lateness(delay=delay, since=now, until=now, was_unnoticed=False, is_habit=False)
    known = state.lateness if state.lateness and now <= state.lateness.until else blank
    lateness = Lateness(
        delay=delay if now + 2 * delay > known.until else known.delay,
        since=known.since,
        until=max(known.until, now + 2 * delay),
        was_unnoticed=known.was_unnoticed or not (before.withheld or before.fault),
        is_habit=known.is_habit or window.end > known.since,
    )
    return state.but(lateness=lateness)


def is_early(state: MonitorState, window: Window, now: datetime) -> bool:
    """Whether much of the window's feedback may be still to come. A single outage does not predict that."""
    late = state.lateness
    if late is None or now >= min(late.until, window.end + late.delay):
        return False
    return late.is_habit or (late.was_unnoticed and not window.tally.fault)


def without_early_findings(window: Window) -> Window:
    """The window without findings that rest on labels. It is `provisional` if it had any, or has a gap."""
    readings = tuple(_with_quality_of(reading, None) for reading in window.readings)
    provisional = readings != window.readings or bool(window.tally.fault)
    return window.model_copy(update={"readings": readings, "provisional": provisional})


def remeasured(old: Reading, new: Reading) -> Reading:
    """`old` with the figures of `new` that rest on labels. Its skew, say, cannot be measured again later."""
    figures = {
        "quality": new.quality,
        "slices": new.slices,
        "objectives": new.objectives,
        "limits": old.limits | new.limits,
    }
    return _with_quality_of(old, new).model_copy(update=figures)


def with_window(ledger: Ledger, config: Config, state: MonitorState, window: Window) -> MonitorState:
    """The state, with its episodes and its streak of drift, once this window has followed the others."""
    raised, judged = window_alerts(window), judge_window(window, config)
    state = update_episodes(state.but(last_window=window), judged, raised, config.monitoring)
    counts = bool(raised) or not window.provisional
    return retraining.update_streak(ledger, config, state, window, raised) if counts else state


def replayed(
    ledger: Ledger, config: Config, state: MonitorState, windows: Sequence[Window], now: datetime
) -> tuple[MonitorState, list[Alert]]:
    """The state that all these windows lead to as they now stand, and the alerts that it newly has."""
    fresh = MonitorState()
    for window in windows:
        fresh = with_window(ledger, config, fresh, window)

    def is_revised(alert: Alert) -> bool:
        """A trickle of late feedback hides an alert without showing that it was wrong, so it stays open."""
        since = (judge_window(window, config) for window in windows if window.end >= alert.end)
        return alert.kind in _REVISED and any(one.provisional or could_raise(one, alert) for one in since)

    episodes = {key: one for key, one in state.episodes.items() if not is_revised(one.alert)}
    episodes |= {key: one for key, one in fresh.episodes.items() if one.alert.kind in _REVISED}
    ended = {key: one.alert for key, one in state.episodes.items() if key not in episodes}
    new = [one.alert for key, one in episodes.items() if key not in state.episodes]
    corrected = "Over, now that the labels are corrected"
    state = state.but(
        last_window=fresh.last_window,
        episodes=episodes,
        streak=fresh.streak,
        undelivered=tuple(alert for alert in state.undelivered if alert.key not in ended),
    ).with_events(
        *(
            Event(time=now, kind="recovery", text=f"{corrected}: {a.text}", window=a.end)
            for a in ended.values()
        ),
        *(Event(time=now, kind="alert", text=alert.text, window=alert.end) for alert in new),
    )
    return queue_for_webhook(state, new, config.monitoring), new


def _with_quality_of(reading: Reading, other: Reading | None) -> Reading:
    """`reading` with the findings of `other` that rest on labels, in place of its own."""
    own = (finding for finding in reading.findings if finding.kind not in NEEDS_LABELS)
    theirs = (finding for finding in (other.findings if other else ()) if finding.kind in NEEDS_LABELS)
    return reading.model_copy(update={"findings": (*own, *theirs)})
