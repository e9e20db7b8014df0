"""Does the upkeep that no command will do, because the rows lie on this machine only.

It deletes local copies of erased rows. A pinned Bento has no `clean` and no monitoring, so there it also
deletes old predictions and feedback, and merges their small files.
"""

import logging
import threading
import time

from clickgate.config.retention import Retention
from clickgate.ingestion.erasure import leftovers
from clickgate.storage import disposal, merging, partitions
from clickgate.storage.stores import Storage

PAUSE_SECONDS = 60
MERGE_SECONDS = 3_600
"""Merging rewrites the day's last file, so it is done less often than deleting."""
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
        merge_at = 0.0
        while not self._closing.wait(PAUSE_SECONDS):
            try:
                leftovers.follow_other_machines(self._storage)
                if self._is_pinned:
                    _delete_old_traffic(self._storage, self._retention)
                if self._is_pinned and time.monotonic() >= merge_at:
                    merge_at = time.monotonic() + MERGE_SECONDS
                    with self._storage.ledger.lock("ingest"):
                        merging.merge_traffic(self._storage, joined_through=0)  # No join reads this log.
            except Exception as error:
                logger.warning("Cannot delete or merge rows on this machine: %s", error)


def _delete_old_traffic(storage: Storage, retention: Retention) -> None:
    """Delete the predictions and feedback that are older than `retention.predictions`."""
    age, now = retention.predictions, storage.now()
    if age is None or age.total_seconds() > now.timestamp():
        return
    with storage.ledger.lock("ingest"):
        for kind in (partitions.PREDICTIONS, partitions.FEEDBACK, *partitions.event_kinds(storage.ledger)):
            if old := partitions.written(storage.ledger, kind, before=now - age):
                with storage.ledger.transaction(routine=True) as connection:
                    partitions.forget(connection, old, _EXPIRED)
        disposal.delete_due(storage, _EXPIRED)
