"""The most recently used entries of a feature store, shared between the event loop and its readers."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any

from clickgate.config.serving import Serving
from clickgate.features.store import Entry

_LARGEST_ENTRY_BYTES = 256 << 10
"""A larger one is not kept: it would push hundreds of ordinary ones out."""
_BOOKKEEPING_BYTES = 250
_LOOK_UPS_A_REORDERING = 8
"""Noting every use, as cachetools does, took a third of a request's time. Busy keys stay all the same."""


class Cache:
    """Limited in entries and in bytes, the keys' included."""

    def __init__(self, settings: Serving) -> None:
        self._most_entries, self._most_bytes = settings.cache_entries, settings.cache_bytes
        self._entries: dict[Hashable, Entry] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        """The least recently used comes first."""
        self._held_bytes, self._look_ups, self._lock = 0, count(), threading.Lock()

    def get(self, keys: Sequence[Hashable]) -> list[Entry | None]:
        if next(self._look_ups) % _LOOK_UPS_A_REORDERING == 0:
            with self._lock:
                for key in filter(self._entries.__contains__, keys):
                    self._sizes.move_to_end(key)
        return list(map(self._entries.get, keys))

    def put(self, entries: Mapping[Any, Entry]) -> None:
        for key, entry in entries.items():
            size = _BOOKKEEPING_BYTES + _bytes(key) + _bytes(entry)
            if size <= min(_LARGEST_ENTRY_BYTES, self._most_bytes):
                with self._lock:
                    self._held_bytes += size - self._sizes.pop(key, 0)
                    self._entries[key], self._sizes[key] = entry, size
                    while len(self._entries) > self._most_entries or self._held_bytes > self._most_bytes:
                        oldest, freed = self._sizes.popitem(last=False)
                        self._held_bytes -= freed
                        del self._entries[oldest]


def _bytes(value: object) -> int:
    return sys.getsizeof(value) + (sum(map(_bytes, value)) if isinstance(value, (list, tuple)) else 0)
