"""Where the Evidently UI is and how to start it. Importing this does not import Evidently."""

import sys
import uuid
from datetime import datetime
from pathlib import Path

from clickgate.config.monitoring import Monitoring
from clickgate.storage.stores import Storage

PROJECT_ID = uuid.UUID("c11c69a7-e000-4000-8000-000000000001")
PROJECT_PATH = f"/projects/{PROJECT_ID}"
"""The dashboard's path in the UI."""
FILE_REPORTS = "reports/monitoring"
"""Where the HTML reports on files are, among the workspace's files."""


def folder(storage: Storage) -> Path:
    """The folder of the Evidently workspace."""
    return storage.state("evidently")


def address(monitoring: Monitoring) -> str:
    return (monitoring.url or f"http://127.0.0.1:{monitoring.port}").rstrip("/") + PROJECT_PATH


def report_id(name: str) -> uuid.UUID:
    return uuid.uuid5(PROJECT_ID, name)


def report_address(monitoring: Monitoring, start: datetime) -> str:
    """The address of the report on the closed window that began at `start`."""
    return f"{address(monitoring)}/reports/{report_id(start.isoformat())}"


def ui_command(storage: Storage, port: int) -> list[str]:
    """The command that serves the UI on loopback, read-only, until it is signalled."""
    return [sys.executable, "-m", "clickgate.monitoring.ui", str(storage.root), str(port)]
