"""Deletes, once a minute, the rows that no command will reach because they lie on this machine only."""

import logging
import threading

from clickgate.config.retention import Retention
from clickgate.ingest.stored import leftovers
from clickgate.storage import disposal, partitions
from clickgate.storage.stores import Storage

PAUSE_SECONDS = 60
_EXPIRED = "past retention.predictions"

logger = logging.getLogger(__name__)


class Housekeeper:
    def __init__(self, storage: Storage, retention: Retention, *, is_pinned: bool) -> None:
        self._storage, self._retention, self._is_pinned = storage, retention, is_pinned
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_clearing, name="housekeeper", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_clearing(self) -> None:
        while not self._closing.wait(PAUSE_SECONDS):
            try:
                leftovers.follow_other_machines(self._storage)
                if self._is_pinned:
                    _delete_old_traffic(self._storage, self._retention)
            except Exception as error:
                logger.warning("Cannot delete old or erased rows on this machine: %s", error)


def _delete_old_traffic(storage: Storage, retention: Retention) -> None:
    """Nobody runs `clean` on a pinned Bento's own workspace, and no monitoring waits for its feedback."""
    age, now = retention.predictions, storage.now()
    if age is None or age.total_seconds() > now.timestamp():
        return
    with storage.ledger.lock("ingest"):
        for kind in (partitions.PREDICTIONS, partitions.FEEDBACK):
            if old := partitions.written(storage.ledger, kind, before=now - age):
                with storage.ledger.transaction(routine=True) as connection:
                    partitions.forget(connection, old, _EXPIRED)
        disposal.delete_due(storage, _EXPIRED)
