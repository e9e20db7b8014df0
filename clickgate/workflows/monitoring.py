"""Reports on drift and quality, for the service's traffic or for a file."""

from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.drift.readings import Alert, Reading
from clickgate.drift.state import Window
from clickgate.feature_repo.store import FeastStore
from clickgate.runtime.importing import large_imports
from clickgate.storage.workspace import Workspace
from clickgate.workflows.calling import workflow


class Monitored(Frozen):
    health: str
    drifted: list[str]
    reading: Reading | None
    """The champion's, on the most recent traffic."""
    windows: tuple[Window, ...]
    """Those that this run closed."""
    alerts: tuple[Alert, ...]
    stored_rows: int
    retrain: bool
    waiting: str | None
    """Why lasting drift has not yet led to retraining."""


class MonitoredFile(Frozen):
    reading: Reading
    report: Path


@workflow
def monitor(workspace: Workspace) -> Monitored:
    """Close the windows of traffic that are due: store their rows, report on them, alert and act."""
    with large_imports():
        from clickgate.monitoring.watch import watch

    # Skew is measured against the features as they stood, and the run publishes once, at its end.
    run = watch(workspace, FeastStore(workspace, catch_up=False))
    return Monitored(
        health=run.state.health,
        drifted=run.latest.drifted if run.latest else [],
        reading=run.latest,
        windows=run.closed,
        alerts=run.alerts,
        stored_rows=run.stored_rows,
        retrain=run.retrain,
        waiting=run.state.waiting,
    )


@workflow
def monitor_file(workspace: Workspace, file: str | Path, *, version: str | None = None) -> MonitoredFile:
    """Compare a log with the training rows of the champion, or of the version named. It alerts nobody."""
    with large_imports():
        from clickgate.monitoring.watch import watch_file

    reading, page = watch_file(workspace, Path(file), version, FeastStore(workspace))
    return MonitoredFile(reading=reading, report=workspace.files.local(page))
