"""One monitoring run: close every window that is due, report on it, and act."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from clickgate.config import Config
from clickgate.features.store import FeatureStore
from clickgate.health.acting import retraining, webhook
from clickgate.health.measuring.assessment import Assessment, Assessor
from clickgate.health.measuring.columns import Distance
from clickgate.health.readings import MonitoringRun, Window
from clickgate.health.standing import health
from clickgate.health.window_state import judge_window
from clickgate.health.windows import WindowCloser
from clickgate.labels.closing import label_due
from clickgate.labels.served import traffic, windows
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.labels.served.traffic import traffic_lock
from clickgate.objectives.buckets import Bucketed
from clickgate.runtime.progress import progress_bar
from clickgate.storage.stores import Storage


class Reporter(Protocol):
    """What a run asks of a reporting tool. `monitoring.project` provides it with Evidently."""

    def distance(self, name: str, buckets: Bucketed, limit: float) -> Distance: ...

    def show_trends(self, windows: Sequence[Window]) -> None:
        """Lay out the dashboard for these windows, and drop the reports older than `monitoring.history`."""

    def show_window(self, window: Window, assessments: Sequence[Assessment], *, closed: bool) -> None:
        """Store a report in place of any earlier one on the same closed window, or on the open window."""

    def hide_open_window(self) -> None: ...


def monitor_traffic(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    reporter: Reporter,
    *,
    starts_training: bool = False,
) -> MonitoringRun:
    """`starts_training` says that the caller will start a training if the result asks for one."""
    assessor = Assessor(storage, config, features, reporter.distance)
    with traffic_lock(storage):
        now = storage.now()
        due, joined = label_due(storage, config, now)
        closer = WindowCloser(storage, config, assessor, partial(reporter.show_window, closed=True), due)
        closer.revise_earlier()
        with progress_bar("Closing windows", len(due)) as advance:
            for span in due:
                closer.close(*span)
                advance(1)
        closer.withdraw_worse_canary()
        closed = [closer.windows[end] for _, end in due]

        state = webhook.deliver(storage.ledger, config, closer.state.save(storage.ledger))
        if state.last_window or (joined and joined.newly_labelled + joined.newly_corrected):
            features.publish()
        fewest_rows = config.monitoring.min_rows if any(window.readings for window in closed) else 1
        still_open = _report_open_window(storage, config, assessor, reporter, fewest_rows)
        reporter.show_trends([*closer.windows.values(), *filter(None, [still_open])])
        # This comes last, so that no later failure can begin the cool-down without anyone hearing of it.
        state, retrain = retraining.decide(storage, config, state, now, starts_training=starts_training)
        state.save(storage.ledger)
    recent = (still_open, *reversed(closed), state.last_window)
    reading = next((window.readings[0] for window in recent if window and window.readings), None)
    standing = health(storage, config)
    return MonitoringRun(
        health=standing.headline,
        health_level=standing.level,
        window_state=standing.window_state,
        drifted=reading.drifted if reading else [],
        reading=reading,
        windows=tuple(judge_window(window, config) for window in closed),
        alerts=tuple(closer.alerts),
        stored_rows=joined.newly_labelled if joined else 0,
        corrected_labels=joined.newly_corrected if joined else 0,
        retrain=retrain,
        waiting=state.waiting,
    )


def _report_open_window(
    storage: Storage, config: Config, assessor: Assessor, reporter: Reporter, fewest_rows: int
) -> Window | None:
    """Report on the traffic since the last closed window. It raises no alert until its window closes."""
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
