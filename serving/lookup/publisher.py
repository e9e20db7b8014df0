"""Has the features published when they need it and no ingest is there to do it.

Counts are stamped ahead, and training sees them from that moment. The online store may be emptied or
restored. A command may be killed after it has changed the log and before it has published.
"""

import logging
import math
import multiprocessing
import threading
import time
from collections.abc import Iterable
from multiprocessing.process import BaseProcess
from pathlib import Path

from clickgate.config import Config
from clickgate.config.loading import read_config
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import PublishedFeatures, published
from clickgate.features.store import FeatureStore
from clickgate.features.tables import updating
from clickgate.features.views import View
from clickgate.runtime.importing import claim_process
from clickgate.storage.stores import Storage

CHECK_SECONDS = 1
RETRY_SECONDS = 30
START_SECONDS = 60
"""A worker that starts waits this long for the features to be put right, before it serves degraded."""
LAG_SECONDS = 300
"""New partitions are left this long to the ingest that stores them."""

logger = logging.getLogger(__name__)


class Publisher:
    """Checks the features each second. It publishes in a child process, so that requests do not wait."""

    def __init__(self, storage: Storage, config: Config, store: FeatureStore) -> None:
        self.is_behind = False
        """The served features hold removed rows, or have lacked stored or due ones for too long."""
        self._storage, self._config, self._store = storage, config, store
        self._views: frozenset[View] = frozenset()
        self._child: BaseProcess | None = None
        self._not_before = 0.0
        self._complete_at = -math.inf
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_checking, name="feature-publisher", daemon=True)

    def watch(self, views: Iterable[View]) -> None:
        """Check these views too from now on. The first call waits a while for any publishing to end."""
        first, self._views = not self._views, self._views.union(views)
        if first and self._views:
            if self._check() and self._child:
                self._child.join(START_SECONDS)
                self._check()
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._child:
            self._child.terminate()  # safe at any moment: the next run redoes a killed one
            self._child.join()

    def _keep_checking(self) -> None:
        while not self._closing.wait(CHECK_SECONDS):
            self._check()

    def _check(self) -> bool:
        """Start publishing if that is needed, and say whether it is."""
        try:
            state = published(self._storage.ledger)
            self.is_behind = self._is_behind(state)
            needed = self._is_stale(state) or self.is_behind or self._seconds_due(state) >= 0
            if needed:
                self._publish()
            else:
                self._not_before = min(self._not_before, time.monotonic() + CHECK_SECONDS)
        except Exception as error:  # Requests report a store that does not answer, and the follower a ledger.
            logger.debug("Cannot check the features: %r", error)
            return False
        return needed

    def _is_stale(self, state: PublishedFeatures) -> bool:
        if not self._store.is_stale(state):
            return False
        self._store.reconnect()
        return self._store.is_stale(state)

    def _is_behind(self, state: PublishedFeatures) -> bool:
        tables = [(view, state.tables[view.name]) for view in self._views if view.name in state.tables]
        if not any(updating.has_new_partitions(self._storage.ledger, *table) for table in tables):
            self._complete_at = time.monotonic()
        removed = any(updating.holds_removed_rows(self._storage.ledger, *table) for table in tables)
        return removed or max(time.monotonic() - self._complete_at, self._seconds_due(state)) > LAG_SECONDS

    def _seconds_due(self, state: PublishedFeatures) -> float:
        """Return for how long unpublished counts have been due. On a simulated clock they never are."""
        stamps = [table.next_stamp for table in state.tables.values() if table.next_stamp]
        if not stamps or self._config.clock == "simulated":
            return -math.inf
        return (self._storage.now() - min(stamps)).total_seconds()

    def _publish(self) -> None:
        if (self._child and self._child.is_alive()) or time.monotonic() < self._not_before:
            return
        self._not_before = time.monotonic() + RETRY_SECONDS
        context = multiprocessing.get_context("spawn")
        self._child = context.Process(target=_publish, args=(self._storage.root,), daemon=True)
        self._child.start()


def _publish(root: Path) -> None:
    claim_process()
    config = read_config(root)
    FeastStore(Storage.of(root, config), config).publish()
