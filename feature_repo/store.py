"""A workspace's feature store, on Feast. Importing this does not import Feast."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from clickgate.config.schema import LABEL, TIME, Schema
from clickgate.feature_repo import marks, offline, publishing
from clickgate.feature_repo.access import project_of
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.features import stages
from clickgate.features.published import Published, published
from clickgate.features.store import Entry, FeatureStore
from clickgate.features.tables import contents, updating
from clickgate.features.views import View, views
from clickgate.runtime.progress import say
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage.workspace import Workspace


class FeastStore(FeatureStore):
    def __init__(self, workspace: Workspace, *, catch_up: bool = True, workers: Workers = HERE) -> None:
        """A join first publishes any stored partition that it would miss, unless `catch_up` is off.

        It is off in the service, which cannot wait, and in a pipeline's components, which may run on a
        machine that does not share the online store.
        """
        self._workspace, self._catch_up = workspace, catch_up
        self._online, self._workers = OnlineReader(workspace), workers
        self._warnings: set[str] = set()

    def __reduce__(self) -> tuple[Callable[[Workspace], "FeastStore"], tuple[Workspace]]:
        """A copy on a worker only joins: publishing is left to the process that sent it."""
        return partial(FeastStore, catch_up=False), (self._workspace,)

    def publish(self) -> Published:
        return publishing.publish(self._workspace, workers=self._workers)

    def workers_for(self, schema: Schema) -> Workers:
        self._published_for(schema)
        return self._workers

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        state = self._published_for(schema)
        self._warn_of_missing_times(frame, schema)
        self._warn_of_trimmed_counts(frame, schema, state)
        joined = stages.complete(
            frame, schema, self._workspace.now(), lambda rows, some: self._join(rows, schema, some, state)
        )
        return frame.with_columns(joined[name] for name, _ in (*schema.derived_fields, *schema.store_fields))

    def look_up(self, frame: pl.DataFrame, schema: Schema, some: Sequence[View]) -> pl.DataFrame:
        return self._join(frame, schema, some, self._published_for(schema))

    def latest(self, view: View, keys: Sequence[str]) -> list[Entry]:
        return self._online.read(view, keys)

    def is_stale(self, state: Published) -> bool:
        return marks.is_stale(self._workspace, self._online.online_store, state)

    def reconnect(self) -> None:
        workspace, store = self._workspace, self._online.online_store
        then, now = workspace.config, Workspace.open(workspace.root).config
        if (now.name, now.stores.online) != (then.name, then.stores.online):
            stores = then.stores.model_copy(update={"online": now.stores.online})
            workspace = Workspace(
                workspace.root, then.model_copy(update={"name": now.name, "stores": stores})
            )
        elif not isinstance(store, RedisStore) or store.project == project_of(workspace):
            return
        # The reader first: once the mark is found, what is read must come from the same store.
        self._online = OnlineReader(workspace)
        self._workspace = workspace

    def _published_for(self, schema: Schema) -> Published:
        state = published(self._workspace)
        is_behind = any(self._must_publish(view, state) for view in views(schema))
        return publishing.publish(self._workspace, schema, workers=self._workers) if is_behind else state

    def _join(
        self, frame: pl.DataFrame, schema: Schema, some: Sequence[View], state: Published
    ) -> pl.DataFrame:
        workspace = self._workspace
        try:
            return offline.join(workspace, state, frame, some)
        except contents.UNREADABLE:
            newer = published(workspace)
        if newer != state and all(view.name in newer.tables for view in views(schema)):
            return self._join(frame, schema, some, newer)  # Another process has replaced a file meanwhile.
        with publishing.publish_and_hold(workspace, schema) as mended:
            return offline.join(workspace, mended, frame, some)

    def _must_publish(self, view: View, state: Published) -> bool:
        table = state.tables.get(view.name)
        if table is None or not self._catch_up:
            return table is None
        changes = updating.has_new_partitions, updating.holds_removed_rows
        return any(changed(self._workspace, view, table) for changed in changes)

    def _warn_of_missing_times(self, frame: pl.DataFrame, schema: Schema) -> None:
        timed = [name for name, derived in schema.derived.items() if derived.time]
        if timed and LABEL in frame.columns and (TIME not in frame.columns or frame[TIME].has_nulls()):
            self._warn(f"Some labelled rows have no time, so derived.{timed[0]} reads the present for them.")

    def _warn_of_trimmed_counts(self, frame: pl.DataFrame, schema: Schema, state: Published) -> None:
        for view in views(schema) if TIME in frame.columns else ():
            trimmed = state.tables[view.name].trimmed_through
            if trimmed and view.ttl and (frame[TIME] < trimmed + view.ttl).any():
                self._warn(
                    f"Rows from before {trimmed + view.ttl:%Y-%m-%d %H:%M} UTC may lack {view.entity}'s "
                    "counts: retention.logs has cleared the logs that those came from."
                )

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            say(f"Warning: {message}")
