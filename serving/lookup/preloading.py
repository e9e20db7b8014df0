"""Reads small views into their caches in the pauses between requests, so that rare keys do not miss."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from clickgate.config.serving import Serving
from clickgate.features.published import PublishedFeatures
from clickgate.features.store import FeatureStore, blank, read_published
from clickgate.features.tables import online_rows
from clickgate.features.views import View
from clickgate.serving.lookup.cache import Cache
from clickgate.storage.files import Files

_KEYS_AT_ONCE = 50
_PAUSE_SECONDS = 0.01
"""Reading shares the interpreter with requests, so it waits until none has come for this long."""

logger = logging.getLogger(__name__)


class Preloader:
    def __init__(self, files: Files, settings: Serving, store: FeatureStore) -> None:
        """`store` must not be the one that requests read, or they would wait behind these reads."""
        self._files, self._store = files, store
        self._most_keys = min(settings.preload_entries, settings.cache_entries)
        self._caches: dict[View, Cache] = {}
        self._thread, self._closing = ThreadPoolExecutor(1, "feature-preloader"), threading.Event()
        self._busy_until = 0.0

    def give_way(self) -> None:
        """Pause reading for a moment, because a request has come."""
        self._busy_until = time.monotonic() + _PAUSE_SECONDS

    def fill(self, view: View, state: PublishedFeatures, cache: Cache) -> None:
        """Start reading the view into `cache`, unless that has begun. Stop filling its earlier cache."""
        if self._most_keys and self._caches.get(view) is not cache:
            self._caches[view] = cache
            self._thread.submit(self._fill, view, state, cache)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _fill(self, view: View, state: PublishedFeatures, cache: Cache) -> None:
        try:
            keys = online_rows.keys(self._files, view, state.tables[view.name], self._most_keys)
            self._store.reconnect()
            for first in range(0, len(keys), _KEYS_AT_ONCE):
                while time.monotonic() < self._busy_until:
                    time.sleep(_PAUSE_SECONDS)
                if self._closing.is_set() or self._caches[view] is not cache or not cache.has_room:
                    return
                some = keys[first : first + _KEYS_AT_ONCE]
                cache.put(read_published(self._store, state, [(view, some)])[0])
            if keys and cache.complete(blank(view)):
                logger.info("Read %d keys of %s ahead of requests", len(keys), view.name)
        except Exception as error:
            logger.info("%s is not read ahead, so requests will read its keys: %r", view.name, error)
