"""Deletes, once a minute, the rows that no command will reach because they lie on this machine only."""

import logging
import threading

from clickgate.logs import partitions
from clickgate.storage import disposal, tables
from clickgate.storage.workspace import Workspace
from clickgate.upkeep.erasing import leftovers

PAUSE_SECONDS = 60
_EXPIRED = "past retention.predictions"

logger = logging.getLogger(__name__)


class Housekeeper:
    def __init__(self, workspace: Workspace, *, is_pinned: bool) -> None:
        self._workspace, self._is_pinned = workspace, is_pinned
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_clearing, name="housekeeper", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_clearing(self) -> None:
        while not self._closing.wait(PAUSE_SECONDS):
            try:
                leftovers.follow_other_machines(self._workspace)
                if self._is_pinned:
                    _delete_old_traffic(self._workspace)
            except Exception as error:
                logger.warning("Cannot delete old or erased rows on this machine: %s", error)


def _delete_old_traffic(workspace: Workspace) -> None:
    """Nobody runs `clean` on a pinned Bento's own workspace, and no monitoring waits for its feedback."""
    age, now = workspace.config.retention.predictions, workspace.now()
    if age is None or age.total_seconds() > now.timestamp():
        return
    is_old = tables.partitions.c.created < now - age
    with workspace.ledger.lock("ingest"):
        for kind in (partitions.PREDICTIONS, partitions.FEEDBACK):
            if old := partitions.where(workspace, kind, is_old):
                with workspace.ledger.transaction(routine=True) as connection:
                    partitions.forget(connection, old, _EXPIRED)
        disposal.delete_due(workspace, _EXPIRED)
