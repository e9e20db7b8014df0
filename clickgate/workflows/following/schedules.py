"""Runs the long commands on their schedules, each in a process of its own, which gives its memory back."""

import json
import logging
import subprocess
import tempfile
import threading
from datetime import datetime, timedelta
from typing import Any

from clickgate.errors import ClickgateError, RefusedError
from clickgate.registry import cadence
from clickgate.runtime.children import child, clickgate_command
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_CLEAN_EVERY = timedelta(hours=1)


class Schedules:
    def __init__(self, stopping: threading.Event, *, beside_airflow: bool) -> None:
        self._stopping, self._beside_airflow = stopping, beside_airflow
        self._last: dict[str, datetime] = {}

    def run_due(self, workspace: Workspace) -> None:
        config = workspace.config
        if self._claim(workspace, "clean", _CLEAN_EVERY):
            self._run(workspace, "clean")
        if self._beside_airflow:
            return
        has_drifted = self._claim(workspace, "monitor", config.schedules.monitor) and (
            self._run(workspace, "monitor").get("retrain")
        )
        if has_drifted or cadence.claim_training(workspace.storage, config.schedules):
            trained = self._run(workspace, "train")
            if trained.get("version"):
                logger.info(f"{trained['version']}: {trained['verdict']}. {trained['reason']}")
            if trained.get("verdict") == "pass" and config.promotion.approval == "automatic":
                self._run(workspace, "promote", trained["version"], "--automatic", "--actor", "follow")

    def _claim(self, workspace: Workspace, job: str, period: timedelta | None) -> bool:
        """Whether the job is due. It first is a period after the start, so that restarts do not repeat it."""
        now = workspace.now()
        if period and now - self._last.setdefault(job, now) >= period:
            self._last[job] = now
            return True
        return False

    def _run(self, workspace: Workspace, *arguments: str) -> dict[str, Any]:
        """The command's result. It is empty if the command was stopped or refused."""
        logger.info(f"Running `clickgate {arguments[0]}`")
        command = clickgate_command("-C", workspace.root, "--json", *arguments)
        with tempfile.TemporaryFile() as output:
            with child(command, stdout=output, stderr=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    if self._stopping.wait(0.2):
                        return {}
            output.seek(0)
            result = json.loads(output.read() or '{"error": "It stopped without a result."}')
        if "error" in result:
            if process.returncode == RefusedError.exit_status:
                logger.warning(f"`clickgate {arguments[0]}` was refused: {result['error']}")
                return {}
            raise ClickgateError(f"`clickgate {arguments[0]}` failed: {result['error']}")
        return dict(result)
