"""Puts feature values online when their time comes.

Counts are stamped ahead, at the end of their step plus the click wait. Training sees them from that
moment, so serving cannot wait for the next ingest to publish them.
"""

import multiprocessing
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

from clickgate.feature_repo.store import FeastStore
from clickgate.features.views import Published
from clickgate.runtime.importing import claim_process
from clickgate.storage.workspace import Workspace

RETRY_SECONDS = 30


class Publisher:
    """Publishes in a child process, since materialising would hold the interpreter that serves."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._child: BaseProcess | None = None
        self._not_before = 0.0

    def publish_if_due(self, state: Published) -> None:
        now = self._workspace.now()
        if any(table.next_stamp and table.next_stamp <= now for table in state.tables.values()):
            self.publish()

    def publish(self) -> None:
        if (self._child and self._child.is_alive()) or time.monotonic() < self._not_before:
            return
        self._not_before = time.monotonic() + RETRY_SECONDS
        context = multiprocessing.get_context("spawn")
        self._child = context.Process(target=_publish, args=(self._workspace.root,), daemon=True)
        self._child.start()

    def close(self) -> None:
        if self._child:
            self._child.terminate()  # safe at any moment: the next run redoes a killed one
            self._child.join()


def _publish(root: Path) -> None:
    claim_process()
    FeastStore(Workspace.open(root)).publish()
