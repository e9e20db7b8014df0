"""Reads entities from Feast's online store. Every call blocks, so none is made on the event loop."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from clickgate.config.schema import Kind
from clickgate.feature_repo.access import open_store
from clickgate.features.store import Entry, blank
from clickgate.features.views import View
from clickgate.storage.workspace import Workspace

if TYPE_CHECKING:
    from feast import FeatureStore, FeatureView

_KEYS_PER_READ = 10_000
"""Feast binds one SQLite variable a key, and SQLite allows 32,766."""

# Categories repeat across entities; sharing them keeps the cache small enough for the CPU's own.
_READERS: dict[Kind, Callable[[Any], Any]] = {
    "numeric": lambda v: v.double_val if v.HasField("double_val") and math.isfinite(v.double_val) else None,
    "categorical": lambda v: sys.intern(v.string_val) or None,
    "multi": lambda v: list(v.string_list_val.val) or None,
}


class OnlineReader:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store: FeatureStore | None = None
        self._tables: dict[str, FeatureView] = {}
        self._opening = threading.Lock()

    def _open(self, view: View) -> tuple["FeatureStore", "FeatureView"]:
        """A view's name stands for its definition, so the registry is asked for each only once."""
        with self._opening:
            self._store = self._store or open_store(self._workspace)
            if view.name not in self._tables:
                self._tables[view.name] = self._store.get_feature_view(view.name)
            return self._store, self._tables[view.name]

    def read(self, view: View, keys: Sequence[str]) -> list[Entry]:
        """Through Feast's provider: `get_online_features` plans each call anew, which costs more than it."""
        store, table = self._open(view)
        from feast.protos.feast.types.EntityKey_pb2 import EntityKey
        from feast.protos.feast.types.Value_pb2 import Value

        readers = [(name, _READERS[f.kind]) for name, f in zip(view.stored_names, view.fields, strict=True)]
        absent, entries = blank(view), []
        unknown = (0, *absent[1:])  # how Redis answers for a key that it lacks
        for first in range(0, len(keys), _KEYS_PER_READ):
            asked = [
                EntityKey(join_keys=[view.join_key], entity_values=[Value(string_val=key)])
                for key in keys[first : first + _KEYS_PER_READ]
            ]
            for stamp, values in store.provider.online_read(store.config, table, asked, [*view.stored_names]):
                found = (
                    (stamp.timestamp(), *[read(values[n]) for n, read in readers])
                    if stamp and values
                    else absent
                )
                entries.append(absent if found == unknown else found)
        return entries
