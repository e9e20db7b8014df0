"""Keeps monitoring true to labels that change after their window has closed.

A window whose clicks have changed by more than a few is measured again. Alerts and the case for retraining
are then what they would have been with those clicks from the start.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from clickgate.config import Config
from clickgate.health.acting import retraining
from clickgate.health.acting.alerts import queue_for_webhook, update_episodes, window_alerts
from clickgate.health.readings import NEEDS_LABELS, Alert, Reading, Window
from clickgate.health.state import Event, Lateness, MonitorState
from clickgate.ingest.stored.corrections import is_small
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.storage.ledger import Ledger

_LONGEST_DELAY = timedelta(days=2)
_REVISED = NEEDS_LABELS | {"clicks"}


def has_changed(before: WindowCounts, after: WindowCounts) -> bool:
    """Whether the labels have changed enough to change what they show."""
    pairs = ((before.clicks, after.clicks), (before.shown, after.shown))
    return before.fault != after.fault or not all(is_small(abs(new - old), new) for old, new in pairs)


def noting_lateness(state: MonitorState, window: Window, today: WindowCounts, now: datetime) -> MonitorState:
    """Feedback that came this late is expected to do so again, for twice as long as it took."""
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
    """Whether much of its feedback may be still to come. One outage is no reason to wait for the next."""
    late = state.lateness
    if late is None or now >= min(late.until, window.end + late.delay):
        return False
    return late.is_habit or (late.was_unnoticed and not window.tally.fault)


def without_early_findings(window: Window) -> Window:
    """It is `provisional` if that takes any away, or if it has a gap."""
    readings = tuple(_with_quality_of(reading, None) for reading in window.readings)
    provisional = readings != window.readings or bool(window.tally.fault)
    return window.model_copy(update={"readings": readings, "provisional": provisional})


def remeasured(old: Reading, new: Reading) -> Reading:
    """Only what rests on labels is taken from `new`. The features, say, have been corrected since."""
    return _with_quality_of(old, new).model_copy(update={"quality": new.quality, "slices": new.slices})


def with_window(ledger: Ledger, config: Config, state: MonitorState, window: Window) -> MonitorState:
    """The episodes and the streak of drift, once this window has followed the others."""
    raised = window_alerts(window)
    state = update_episodes(state.but(last_window=window), window, raised, config.monitoring)
    is_judged = bool(raised) or not window.provisional
    return retraining.update_streak(ledger, config, state, window, raised) if is_judged else state


def replayed(
    ledger: Ledger, config: Config, state: MonitorState, windows: Sequence[Window], now: datetime
) -> tuple[MonitorState, list[Alert]]:
    """The state that all these windows lead to as they now stand, and the alerts that it newly has."""
    fresh = MonitorState()
    for window in windows:
        fresh = with_window(ledger, config, fresh, window)
    episodes = {key: one for key, one in state.episodes.items() if one.alert.kind not in _REVISED}
    episodes |= {key: one for key, one in fresh.episodes.items() if one.alert.kind in _REVISED}
    ended = {key: one.alert for key, one in state.episodes.items() if key not in episodes}
    new = [one.alert for key, one in episodes.items() if key not in state.episodes]
    state = state.but(
        last_window=fresh.last_window,
        episodes=episodes,
        streak=fresh.streak,
        undelivered=tuple(alert for alert in state.undelivered if alert.key not in ended),
    ).with_events(
        *(
            Event(time=now, kind="recovery", text=f"Over, now that the labels are corrected: {alert.text}")
            for alert in ended.values()
        ),
        *(Event(time=now, kind="alert", text=alert.text) for alert in new),
    )
    return queue_for_webhook(state, new, config.monitoring), new


def _with_quality_of(reading: Reading, other: Reading | None) -> Reading:
    own = (finding for finding in reading.findings if finding.kind not in NEEDS_LABELS)
    theirs = (finding for finding in (other.findings if other else ()) if finding.kind in NEEDS_LABELS)
    return reading.model_copy(update={"findings": (*own, *theirs)})
