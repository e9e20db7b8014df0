"""Reports on drift and quality, for the service's traffic or for a file."""

from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.health.readings import Monitored, Reading
from clickgate.registry import deployments
from clickgate.runtime.importing import large_imports
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.workspace import Workspace


class MonitoredFile(Frozen):
    reading: Reading
    report: Path


@workflow
@tracked
def monitor(workspace: Workspace) -> Monitored:
    """Close the windows of traffic that are due: store their rows, report on them, alert and act."""
    with large_imports():
        from clickgate.health.monitor import monitor_traffic
        from clickgate.monitoring.project import EvidentlyProject

    # Skew is measured against the features as they stood, and the run publishes once, at its end.
    return monitor_traffic(
        workspace.storage,
        workspace.config,
        FeastStore(workspace.storage, workspace.config, publishes=False),
        EvidentlyProject(workspace.storage, workspace.config),
    )


@workflow
def monitor_file(workspace: Workspace, file: str | Path, *, version: str | None = None) -> MonitoredFile:
    """Compare a log with the training rows of the champion, or of the version named. It alerts nobody."""
    version = version or deployments.current(workspace.ledger).state.champion
    if version is None:
        raise InputError(
            "There is no champion to compare with. Promote a version, or name one with --version."
        )
    with large_imports():
        from clickgate.health.measuring.assessment import Assessor
        from clickgate.monitoring.project import EvidentlyProject

    project = EvidentlyProject(workspace.storage, workspace.config)
    found = Assessor(
        workspace.storage, workspace.config, FeastStore(workspace.storage, workspace.config), project.distance
    ).on_file(file, version)
    return MonitoredFile(reading=found.reading, report=project.show_file(Path(file), found))
