"""Caches the most recently used entries of a feature store, for the event loop and the reader threads."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any

from clickgate.config.serving import Serving
from clickgate.features.store import Entry

_LARGEST_ENTRY_BYTES = 256 << 10
"""A larger entry is not cached, since it would push hundreds of ordinary ones out."""
_BOOKKEEPING_BYTES = 250
_NEARLY = 0.75
_LOOK_UPS_A_REORDERING = 8
"""One look-up in so many marks its keys as used. Marking all took a third of a request's time."""


class Cache:
    """Holds at most `serving.cache_entries` entries in at most `serving.cache_bytes`, keys included."""

    def __init__(self, settings: Serving) -> None:
        self._most_entries, self._most_bytes = settings.cache_entries, settings.cache_bytes
        self._entries: dict[Hashable, Entry] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        """The least recently used comes first."""
        self._held_bytes, self._look_ups, self._lock = 0, count(), threading.Lock()

    @property
    def _has_room(self) -> bool:
        """Whether it is so far from its limits that no entry will have to give way soon."""
        return (
            len(self._entries) < _NEARLY * self._most_entries
            and self._held_bytes < _NEARLY * self._most_bytes
        )

    def get(self, keys: Sequence[Hashable]) -> list[Entry | None]:
        if next(self._look_ups) % _LOOK_UPS_A_REORDERING == 0 and not self._has_room:
            with self._lock:
                for key in filter(self._entries.__contains__, keys):
                    self._sizes.move_to_end(key)
        return list(map(self._entries.get, keys))

    def put(self, entries: Mapping[Any, Entry]) -> None:
        for key, entry in entries.items():
            size = _BOOKKEEPING_BYTES + _bytes(key) + _bytes(entry)
            if size <= min(_LARGEST_ENTRY_BYTES, self._most_bytes):
                with self._lock:
                    self._add(key, entry, size)

    def _add(self, key: Hashable, entry: Entry, size: int) -> None:
        self._held_bytes += size - self._sizes.pop(key, 0)
        self._entries[key], self._sizes[key] = entry, size
        while len(self._entries) > self._most_entries or self._held_bytes > self._most_bytes:
            oldest, freed = self._sizes.popitem(last=False)
            self._held_bytes -= freed
            del self._entries[oldest]


def _bytes(value: object) -> int:
    if not isinstance(value, (list, tuple)):
        return sys.getsizeof(value)
    is_flat = {list, tuple}.isdisjoint(map(type, value))
    return sys.getsizeof(value) + sum(map(sys.getsizeof if is_flat else _bytes, value))
