"""One monitoring run: close every window that is due, report on it, and act."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from clickgate.drift import retraining, state, webhook
from clickgate.drift.alerts import alerts_of, with_alerts
from clickgate.drift.readings import Alert, Finding, Reading
from clickgate.drift.reference import Reference
from clickgate.drift.state import State, Window
from clickgate.errors import ClickgateError, InputError
from clickgate.features.store import FeatureStore
from clickgate.feedback import closing, traffic
from clickgate.feedback.closing import Closing, Tally
from clickgate.feedback.traffic import ROLE, SERVED, VERSION, Traffic
from clickgate.logs.reading import read_for_scoring
from clickgate.monitoring import canary, project, reports
from clickgate.monitoring.assessment import Arm, Assessment, assess_file, assess_traffic
from clickgate.registry import deployments, versions
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace

References = Callable[[str], Reference]
_ROLES = ("champion", "canary", "shadow")
_OPEN_REPORT = "open"


@dataclass(frozen=True)
class Run:
    closed: tuple[Window, ...]
    open_window: Window | None
    """The traffic since the last closed window. It is shown, but raises no alert until it closes."""
    alerts: tuple[Alert, ...]
    stored_rows: int
    retrain: bool
    state: State

    @property
    def latest(self) -> Reading | None:
        """The champion's, on the most recent traffic."""
        windows = (self.open_window, *reversed(self.closed), self.state.last_window)
        return next((window.readings[0] for window in windows if window and window.readings), None)


def watch(workspace: Workspace, features: FeatureStore) -> Run:
    references = functools.lru_cache(maxsize=4)(functools.partial(Reference.load, workspace))
    with workspace.ledger.lock("monitor"):
        now, memory = workspace.now(), state.load(workspace)
        project.lay_out(workspace, memory)
        closed: list[Window] = []
        alerts: list[Alert] = []
        stored = 0
        while due := closing.next_due(workspace, now):
            memory, window, raised = _judge(workspace, memory, due, references, features)
            stored += closing.close(workspace, due, also=memory.put)
            closed.append(window)
            alerts += raised

        memory, withdrawal = canary.withdraw_if_worse(workspace, memory)
        alerts += filter(None, [withdrawal])
        memory = webhook.deliver(workspace, memory.save(workspace))
        if memory.last_window:
            features.publish()
        open_window = _preview(workspace, references, after_closing=any(w.readings for w in closed))
        # Last, so that no later failure can use up the cool-down without anyone hearing of it.
        memory, retrain = retraining.decide(workspace, memory, now)
        project.lay_out(workspace, memory)
        project.drop_reports_before(workspace, now - workspace.config.monitoring.history)
        return Run(tuple(closed), open_window, tuple(alerts), stored, retrain, memory.save(workspace))


def watch_file(
    workspace: Workspace, path: Path, version: str | None, features: FeatureStore
) -> tuple[Reading, str]:
    """The reading, and its HTML report's path in the workspace's files. It alerts nobody."""
    version = version or deployments.current(workspace).state.champion
    if version is None:
        raise InputError(
            "There is no champion to compare with. Promote a version, or name one with --version."
        )
    reference = Reference.load(workspace, version)
    frames = read_for_scoring(path, workspace.config, reference.schema)
    assessment = assess_file(reference, frames, workspace.config, features)
    report = reports.of_file(path.name, workspace.now(), assessment)
    name = "file-" + hashlib.sha256(f"{path.resolve()}{assessment.reading}".encode()).hexdigest()[:12]
    with workspace.ledger.lock("monitor"):
        project.lay_out(workspace, state.load(workspace))
        project.add_report(workspace, name, report)
    page = f"reports/monitoring/{name}.html"
    workspace.files.write(page, reports.as_html(report).encode())
    return assessment.reading, page


def report_on(
    workspace: Workspace, due: Closing, references: References, features: FeatureStore
) -> tuple[Window, list[Assessment]]:
    """Assess a window and put its report on the dashboard. Doing it again replaces the report."""
    assessments = _assess(due.traffic, due.shown, references, features)
    window = Window(
        start=due.start, end=due.end, tally=due.tally, readings=tuple(a.reading for a in assessments)
    )
    project.add_report(
        workspace, due.start.isoformat(), reports.of_window(window, assessments, alerts_of(window))
    )
    return window, assessments


def _judge(
    workspace: Workspace, memory: State, due: Closing, references: References, features: FeatureStore
) -> tuple[State, Window, list[Alert]]:
    window, assessments = report_on(workspace, due, references, features)
    alerts = alerts_of(window)
    say(f"Closing the window to {due.end:%F %R}: {due.tally.served:,} served, {due.tally.clicks:,} clicks")
    for alert in alerts:
        say(f"ALERT {alert.text}")
    memory = with_alerts(memory, window, alerts, workspace.config.monitoring)
    memory = retraining.with_window(workspace, memory, window, alerts)
    memory = canary.with_evidence(memory, deployments.current(workspace).state, assessments, references)
    return memory.but(last_window=window), window, alerts


def _preview(workspace: Workspace, references: References, *, after_closing: bool) -> Window | None:
    served = traffic.read(workspace, closing.cursor(workspace).closed_through)
    count = served.keys.filter(pl.col(ROLE) != "shadow").height
    if count < (workspace.config.monitoring.min_rows if after_closing else 1):
        project.drop_report(workspace, _OPEN_REPORT)
        return None
    assessments = _assess(served, None, references, None)
    start, end = served.keys.select(start=pl.min(SERVED), end=pl.max(SERVED)).row(0)
    window = Window(
        start=start, end=end, tally=Tally(served=count), readings=tuple(a.reading for a in assessments)
    )
    project.add_report(
        workspace, _OPEN_REPORT, reports.of_window(window, assessments, alerts_of(window), closed=False)
    )
    return window


def _assess(
    served: Traffic, shown: pl.DataFrame | None, references: References, features: FeatureStore | None
) -> list[Assessment]:
    """One for each version in each role; the champion that served last comes first."""
    groups = served.keys.partition_by(VERSION, ROLE)
    groups.sort(
        key=lambda keys: (_ROLES.index(keys.item(0, ROLE)), -keys[SERVED].dt.epoch().to_numpy().max())
    )
    assessments = []
    for keys in groups:
        version, role = keys.select(VERSION, ROLE).row(0)
        try:
            reference = references(version)
        except ClickgateError as error:
            # Its traffic still becomes training data.
            detail = f"{version} cannot be monitored: {str(error).rstrip('.')}"
            findings = (Finding(kind="version", detail=detail),)
            assessments.append(
                Assessment(Reading(version=version, role=role, rows=keys.height, findings=findings))
            )
        else:
            others = [other for other in groups if _completes(served.workspace, reference, role, other)]
            assessments.append(assess_traffic(reference, served, Arm(keys, others), shown, features))
    return assessments


def _completes(workspace: Workspace, reference: Reference, role: str, other: pl.DataFrame) -> bool:
    """Is `other` the opposite arm of a canary's split, logged with every field that `reference` reads?"""
    if {role, other.item(0, ROLE)} != {"champion", "canary"}:
        return False
    logged = versions.get(workspace, other.item(0, VERSION)).manifest.log_schema
    return set(reference.schema.fields) <= {*logged.log_fields, *logged.store_fields}
