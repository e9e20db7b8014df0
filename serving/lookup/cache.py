"""The most recently used entries of a feature store, shared between the event loop and its readers."""

import sys
import threading
from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from cachetools import LRUCache

from clickgate.config.serving import Serving
from clickgate.features.store import Entry

_LARGEST_ENTRY_BYTES = 256 << 10
"""A larger one is not kept: it would push hundreds of ordinary ones out."""
_BOOKKEEPING_BYTES = 250


class _Lru(LRUCache):
    def __missing__(self, key: Hashable) -> None:
        """So that a look-up is one call: `get` makes three, for each of a request's hundreds of keys."""


class Cache:
    """Limited in entries and in bytes, the keys' included."""

    def __init__(self, settings: Serving) -> None:
        self._most = settings.cache_entries
        self._sized = _Lru(settings.cache_bytes, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, keys: Sequence[Hashable]) -> list[Entry | None]:
        with self._lock:
            return [found and found[0] for found in map(self._sized.__getitem__, keys)]

    def put(self, entries: Mapping[Any, Entry]) -> None:
        for key, entry in entries.items():
            size = _BOOKKEEPING_BYTES + _bytes(key) + _bytes(entry)
            if size <= min(_LARGEST_ENTRY_BYTES, self._sized.maxsize):
                with self._lock:
                    self._sized[key] = entry, size
                    if len(self._sized) > self._most:
                        self._sized.popitem()


def _bytes(value: object) -> int:
    return sys.getsizeof(value) + (sum(map(_bytes, value)) if isinstance(value, (list, tuple)) else 0)
