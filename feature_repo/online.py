"""Reads entities from Feast's online store. Every call blocks, so none is made on the event loop."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from clickgate.config import Config
from clickgate.config.schema import Kind
from clickgate.feature_repo.access import online_store, open_store
from clickgate.features.store import Entry, blank
from clickgate.features.views import View
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    from feast import FeatureStore, FeatureView

_KEYS_PER_READ = 10_000
"""Feast binds one SQLite variable for each key, and SQLite allows 32,766."""

# Categories repeat across entities; sharing them keeps the cache small enough for the CPU's own.
_READERS: dict[Kind, Callable[[Any], Any]] = {
    "numeric": lambda v: v.double_val if v.HasField("double_val") and math.isfinite(v.double_val) else None,
    "categorical": lambda v: sys.intern(v.string_val) or None,
    "multi": lambda v: list(v.string_list_val.val) or None,
    "vector": lambda v: list(v.float_list_val.val) or None,
}


class OnlineReader:
    def __init__(self, storage: Storage, config: Config) -> None:
        self._storage, self._config = storage, config
        self._store: FeatureStore | None = None
        self.online_store = online_store(storage, config)
        self._opened: int | str | None = None
        self._tables: dict[str, FeatureView] = {}
        self._opening = threading.Lock()

    def _open(self, view: View) -> tuple["FeatureStore", "FeatureView"]:
        with self._opening:
            identity = self.online_store.identity()
            if self._store is None or identity != self._opened:
                self._store, self._opened = open_store(self._storage, self._config), identity
            if view.name not in self._tables:
                from clickgate.feature_repo.definitions import feature_view

                self._tables[view.name] = feature_view(view)
            return self._store, self._tables[view.name]

    def read(self, view: View, keys: Sequence[str]) -> list[Entry]:
        """Read each key's entry through Feast's provider, as `get_online_features` is slow to plan."""
        store, table = self._open(view)
        from clickgate.feature_repo.definitions import entity_keys

        readers = [(name, _READERS[f.kind]) for name, f in zip(view.stored_names, view.fields, strict=True)]
        absent, entries = blank(view), []
        unknown = (0, *absent[1:])  # how Redis answers for a key that it lacks
        for first in range(0, len(keys), _KEYS_PER_READ):
            asked = entity_keys(table, keys[first : first + _KEYS_PER_READ])
            for stamp, values in store.provider.online_read(store.config, table, asked, [*view.stored_names]):
                found = (
                    (stamp.timestamp(), *[read(values[n]) for n, read in readers])
                    if stamp and values
                    else absent
                )
                entries.append(absent if found == unknown else found)
        return entries
