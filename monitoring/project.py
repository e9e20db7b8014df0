"""The Evidently project on disk: its panels and its reports."""

import json
import os
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from evidently.core.serialization import SnapshotModel
from evidently.legacy.utils import NumpyEncoder
from evidently.sdk.models import ProjectModel
from evidently.ui.storage.local.base import DASHBOARD_FILE_NAME, PROJECT_FILE_NAME, SNAPSHOTS_DIR_NAME

from clickgate.drift.state import State
from clickgate.monitoring import dashboard, panels
from clickgate.monitoring.dashboard import PROJECT_ID
from clickgate.storage.workspace import Workspace


def lay_out(workspace: Workspace, state: State) -> None:
    """Make the project if it is not there, and bring its panels up to date."""
    reports = _reports(workspace)
    reports.mkdir(parents=True, exist_ok=True)
    if not (reports.parent / PROJECT_FILE_NAME).exists():
        model = ProjectModel(
            id=PROJECT_ID, name=workspace.config.name, description="Drift and quality, from clickgate"
        )
        _write(workspace, reports.parent / PROJECT_FILE_NAME, model.dict())
    _write(workspace, reports.parent / DASHBOARD_FILE_NAME, panels.dashboard(workspace.config, state).dict())


def add_report(workspace: Workspace, name: str, report: SnapshotModel) -> None:
    """In place of any other of that name. Its file bears the workspace's time, for `drop_reports_before`."""
    path = _path(workspace, name)
    _write(workspace, path, report.dict())
    stamp = workspace.now().timestamp()
    os.utime(path, (stamp, stamp))


def drop_report(workspace: Workspace, name: str) -> None:
    _path(workspace, name).unlink(missing_ok=True)


def drop_reports_before(workspace: Workspace, time: datetime) -> None:
    """The UI holds every report in memory."""
    for path in _reports(workspace).glob("*.json"):
        if path.stat().st_mtime < time.timestamp():
            path.unlink()


def _reports(workspace: Workspace) -> Path:
    return dashboard.folder(workspace) / str(PROJECT_ID) / str(SNAPSHOTS_DIR_NAME)


def _path(workspace: Workspace, name: str) -> Path:
    return _reports(workspace) / f"{uuid.uuid5(PROJECT_ID, name)}.json"


def _write(workspace: Workspace, target: Path, content: dict[str, Any]) -> None:
    # Evidently's own writer works in place, and one torn file keeps its UI from starting. Its watcher
    # overlooks a rename within the workspace, so the file is written outside and moved in.
    scratch = workspace.state("evidently-scratch") / f"{os.getpid()}.json"
    with scratch.open("w", encoding="utf-8") as file:
        file.write(json.dumps(content, cls=NumpyEncoder))
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(target)
