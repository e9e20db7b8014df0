"""The most recently used entries of a feature store, shared between the event loop and its readers."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

from clickgate.features.store import Entry


class Cache:
    def __init__(self, entries: int) -> None:
        self._entries: LRUCache[Hashable, Entry] = LRUCache(entries)
        self._lock = threading.Lock()

    def get(self, keys: Sequence[Hashable]) -> list[Entry | None]:
        with self._lock:
            return list(map(self._entries.get, keys))

    def put(self, entries: Mapping[Any, Entry]) -> None:
        with self._lock:
            self._entries.update(entries if self._entries.maxsize else {})
