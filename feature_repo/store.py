"""A workspace's feature store, on Feast. Importing this does not import Feast."""

from collections.abc import Sequence

import polars as pl

from clickgate.config.schema import Schema
from clickgate.feature_repo import offline, publishing, redis_store
from clickgate.feature_repo.online import OnlineReader
from clickgate.features import tables
from clickgate.features.store import Entry, FeatureStore
from clickgate.features.views import Published, View, published, views
from clickgate.storage.workspace import Workspace


class FeastStore(FeatureStore):
    def __init__(self, workspace: Workspace, *, catch_up: bool = True) -> None:
        """A join first publishes any stored partition that it would miss, unless `catch_up` is off.

        It is off in the service, which cannot wait, and in a pipeline's components, which may run on a
        machine that does not share the online store.
        """
        self._workspace, self._catch_up = workspace, catch_up
        self._online = OnlineReader(workspace)

    def publish(self) -> Published:
        return publishing.publish(self._workspace)

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        state = published(self._workspace)
        if any(self._must_publish(view, state) for view in views(schema)):
            state = publishing.publish(self._workspace, schema)
        return offline.join(self._workspace, state, frame, schema)

    def latest(self, view: View, keys: Sequence[str]) -> list[Entry]:
        return self._online.read(view, keys)

    def has_lost(self, state: Published) -> bool:
        return redis_store.has_lost(self._workspace, state.revision)

    def _must_publish(self, view: View, state: Published) -> bool:
        table = state.tables.get(view.name)
        return table is None or (self._catch_up and tables.is_behind(self._workspace, view, table))
