"""A bounded memory of recently used entities."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

Entry = TypeVar("Entry")


class Cache(Generic[Entry]):
    """Least recently used, by generations: when the young half is full, the old half is dropped.

    Unlike an exact LRU, a hit writes nothing, so a whole request is looked up in one call to `map`.
    Threads need no lock: a race can at worst forget an entry.
    """

    def __init__(self, entries: int) -> None:
        self._half = entries // 2
        self._young: dict[Hashable, Entry] = {}
        self._old: dict[Hashable, Entry] = {}

    def __len__(self) -> int:
        return len(self._young) + len(self._old)

    def get(self, keys: Sequence[Hashable]) -> list[Entry | None]:
        young, old = self._young, self._old
        found = list(map(young.get, keys))
        if old and None in found:
            revived = {key: old[key] for key in keys if key in old and key not in young}
            found = [revived.get(key, entry) for key, entry in zip(keys, found, strict=True)]
            self.put(revived)
        return found

    def put(self, entries: Mapping[Any, Entry]) -> None:
        if not self._half:
            return
        for key, entry in entries.items():
            if len(self._young) >= self._half:
                self._young, self._old = {}, self._young
            self._young[key] = entry
