"""Reports on drift and quality, for the service's traffic or for a file."""

from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.health.readings import MonitoringRun, Reading
from clickgate.registry import deployments
from clickgate.runtime.importing import large_imports
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.workspace import Workspace


class MonitoredFile(Frozen):
    """How a file compares with a version's training rows, and the path of the HTML report on it."""

    reading: Reading
    report: Path
    warnings: tuple[str, ...]


@workflow
@tracked
def monitor(workspace: Workspace, *, starts_training: bool = False) -> MonitoringRun:
    """Close the windows of traffic that are due: store their rows, report on them, alert and act.

    The result's `retrain` stays true from run to run until a training has finished. A scheduler that starts
    one whenever it is true passes `starts_training`, which records the request and begins the cool-down.

    >>> clickgate.monitor("ads").retrain
    False
    """
    with large_imports():
        from clickgate.health.monitor import monitor_traffic
        from clickgate.monitoring.project import EvidentlyProject

    storage, config, warnings = workspace.storage, workspace.config, list[str]()
    # Skew is measured against the features as they stood, and the run publishes once, at its end.
    features = FeastStore(storage, config, publishes=False, warn=warnings.append)
    project = EvidentlyProject(storage, config)
    run = monitor_traffic(storage, config, features, project, starts_training=starts_training)
    return run.model_copy(update={"warnings": tuple(warnings)})


@workflow
def monitor_file(workspace: Workspace, file: str | Path, *, version: str | None = None) -> MonitoredFile:
    """Compare a log with the training rows of the champion, or of the version named. It alerts nobody.

    >>> clickgate.monitor_file("ads", "later/impressions.csv").reading.rows
    20000
    """
    version = version or deployments.current(workspace.ledger).state.champion
    if version is None:
        raise InputError("There is no champion to compare with, and no version was named. Promote a version.")
    with large_imports():
        from clickgate.health.measuring.assessment import Assessor
        from clickgate.monitoring.project import EvidentlyProject

    storage, config, warnings = workspace.storage, workspace.config, list[str]()
    features, project = FeastStore(storage, config, warn=warnings.append), EvidentlyProject(storage, config)
    found = Assessor(storage, config, features, project.distance).on_file(file, version)
    report = project.show_file(Path(file), found)
    return MonitoredFile(reading=found.reading, report=report, warnings=(*found.warnings, *warnings))
