"""One monitoring run: close every window that is due, report on it, and act."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import sqlalchemy as sa

from clickgate.drift import history
from clickgate.drift.acting import canary, retraining, webhook
from clickgate.drift.acting.alerts import update_episodes, window_alerts
from clickgate.drift.health import health
from clickgate.drift.measuring.assessment import Assessment, Assessor
from clickgate.drift.measuring.columns import Distance
from clickgate.drift.readings import Alert, Monitored, Window
from clickgate.drift.state import MonitorState, load_state
from clickgate.features.store import FeatureStore
from clickgate.feedback import closing, compaction, traffic
from clickgate.feedback.closing import DueWindow
from clickgate.feedback.database import traffic_lock
from clickgate.feedback.labels import WindowCounts
from clickgate.measures.buckets import Bucketed
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace


class Reporter(Protocol):
    """What a run asks of a reporting tool. `monitoring.project` provides it with Evidently."""

    def distance(self, name: str, buckets: Bucketed, limit: float) -> Distance: ...

    def show_state(self, state: MonitorState) -> None:
        """Bring the dashboard up to date, and drop the reports older than `monitoring.history`."""

    def show_window(self, window: Window, assessments: Sequence[Assessment], *, closed: bool) -> None:
        """Replaces an earlier report of the same closed window, or of whichever window was open."""

    def hide_open_window(self) -> None: ...


def monitor_traffic(workspace: Workspace, features: FeatureStore, reporter: Reporter) -> Monitored:
    assessor, settings = Assessor(workspace, features, reporter.distance), workspace.config.monitoring
    closed: list[Window] = []
    alerts: list[Alert] = []
    with traffic_lock(workspace):
        now, state, stored = workspace.now(), load_state(workspace), 0
        while due := closing.next_due(workspace, now, assessor.references.click_scale):
            window, assessments = report_on(due, assessor, reporter)
            raised = window_alerts(window)
            counts = f"{due.tally.served:,} served, {due.tally.clicks:,} clicks"
            say(f"Closing the window to {due.end:%F %R}: {counts}")
            for alert in raised:
                say(f"ALERT {alert.text}")
            state = update_episodes(state.but(last_window=window), window, raised, settings)
            state = retraining.update_streak(workspace, state, window, raised)
            state = canary.update_evidence(workspace, state, assessments, assessor)
            stored += closing.close(workspace, due, also=partial(_remember, workspace, state, window))
            closed.append(window)
            alerts += raised

        state, withdrawal = canary.withdraw_if_worse(workspace, state)
        state = webhook.deliver(workspace, state.save(workspace))
        if state.last_window:
            features.publish()
        compaction.compact(workspace)
        fewest_rows = settings.min_rows if any(window.readings for window in closed) else 1
        still_open = _report_open_window(workspace, assessor, reporter, fewest_rows)
        # Last, so that no later failure can use up the cool-down without anyone hearing of it.
        state, retrain = retraining.decide(workspace, state, now)
        reporter.show_state(state)
        state.save(workspace)
    recent = (still_open, *reversed(closed), state.last_window)
    reading = next((window.readings[0] for window in recent if window and window.readings), None)
    return Monitored(
        health=health(workspace).headline,
        drifted=reading.drifted if reading else [],
        reading=reading,
        windows=tuple(closed),
        alerts=(*alerts, *filter(None, [withdrawal])),
        stored_rows=stored,
        retrain=retrain,
        waiting=state.waiting,
    )


def report_on(due: DueWindow, assessor: Assessor, reporter: Reporter) -> tuple[Window, list[Assessment]]:
    assessments = assessor.on_traffic(due.traffic, due.tally)
    readings = tuple(assessment.reading for assessment in assessments)
    window = Window(start=due.start, end=due.end, tally=due.tally, readings=readings)
    reporter.show_window(window, assessments, closed=True)
    return window, assessments


def _remember(workspace: Workspace, state: MonitorState, window: Window, connection: sa.Connection) -> None:
    state.put(connection)
    history.keep(connection, workspace, window)


def _report_open_window(
    workspace: Workspace, assessor: Assessor, reporter: Reporter, fewest_rows: int
) -> Window | None:
    """The traffic since the last closed window is shown, but raises no alert until it closes."""
    served = traffic.read(workspace, closing.cursor(workspace).closed_through)
    tally = WindowCounts(served=served.impressions)
    if tally.served < fewest_rows:
        reporter.hide_open_window()
        return None
    assessments = assessor.on_traffic(served, None)
    start, end = min(s.first for s in served.streams), max(s.last for s in served.streams)
    window = Window(start=start, end=end, tally=tally, readings=tuple(a.reading for a in assessments))
    reporter.show_window(window, assessments, closed=False)
    return window
