"""One monitoring run: close every window that is due, report on it, and act."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from clickgate.config import Config
from clickgate.features.store import FeatureStore
from clickgate.health.acting import canary, retraining, webhook
from clickgate.health.measuring.assessment import Assessment, Assessor
from clickgate.health.measuring.columns import Distance
from clickgate.health.readings import Monitored, Window
from clickgate.health.standing import health
from clickgate.health.state import MonitorState
from clickgate.health.windows import Closer
from clickgate.labels.closing import label_due
from clickgate.labels.served import traffic, windows
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.labels.served.traffic import traffic_lock
from clickgate.objectives.buckets import Bucketed
from clickgate.storage.stores import Storage


class Reporter(Protocol):
    """What a run asks of a reporting tool. `monitoring.project` provides it with Evidently."""

    def distance(self, name: str, buckets: Bucketed, limit: float) -> Distance: ...

    def show_state(self, state: MonitorState) -> None:
        """Bring the dashboard up to date, and drop the reports older than `monitoring.history`."""

    def show_window(self, window: Window, assessments: Sequence[Assessment], *, closed: bool) -> None:
        """Replaces an earlier report of the same closed window, or of whichever window was open."""

    def hide_open_window(self) -> None: ...


def monitor_traffic(
    storage: Storage, config: Config, features: FeatureStore, reporter: Reporter
) -> Monitored:
    assessor, settings = Assessor(storage, config, features, reporter.distance), config.monitoring
    with traffic_lock(storage):
        now = storage.now()
        due, joined = label_due(storage, config, now)
        closer = Closer(storage, config, assessor, partial(reporter.show_window, closed=True), due)
        closer.revise_earlier()
        closed = [closer.close(*span) for span in due]
        state, alerts = closer.state, closer.alerts

        state, withdrawal = canary.withdraw_if_worse(storage, config, state)
        state = webhook.deliver(storage.ledger, config, state.save(storage.ledger))
        if state.last_window or (joined and joined.newly_labelled + joined.newly_corrected):
            features.publish()
        fewest_rows = settings.min_rows if any(window.readings for window in closed) else 1
        still_open = _report_open_window(storage, config, assessor, reporter, fewest_rows)
        # Last, so that no later failure can use up the cool-down without anyone hearing of it.
        state, retrain = retraining.decide(storage, config, state, now)
        reporter.show_state(state)
        state.save(storage.ledger)
    recent = (still_open, *reversed(closed), state.last_window)
    reading = next((window.readings[0] for window in recent if window and window.readings), None)
    return Monitored(
        health=health(storage, config).headline,
        drifted=reading.drifted if reading else [],
        reading=reading,
        windows=tuple(closed),
        alerts=(*alerts, *filter(None, [withdrawal])),
        stored_rows=joined.newly_labelled if joined else 0,
        corrected_labels=joined.newly_corrected if joined else 0,
        retrain=retrain,
        waiting=state.waiting,
    )


def _report_open_window(
    storage: Storage, config: Config, assessor: Assessor, reporter: Reporter, fewest_rows: int
) -> Window | None:
    """The traffic since the last closed window is shown, but raises no alert until it closes."""
    served = traffic.read(storage, config, windows.cursor(storage.ledger).closed_through)
    tally = WindowCounts(served=served.impressions)
    if tally.served < fewest_rows:
        reporter.hide_open_window()
        return None
    assessments = assessor.on_traffic(served, None)
    start, end = min(s.first for s in served.streams), max(s.last for s in served.streams)
    window = Window(start=start, end=end, tally=tally, readings=tuple(a.reading for a in assessments))
    reporter.show_window(window, assessments, closed=False)
    return window
