"""A workspace's feature store, on Feast. Importing this does not import Feast."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

import polars as pl

from clickgate.config import Config
from clickgate.config.loading import read_config
from clickgate.config.schema import TIME, Schema
from clickgate.feature_repo import bundles, marks, offline, publishing
from clickgate.feature_repo.access import project_of
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.features import stages
from clickgate.features.as_served import only_sound_values
from clickgate.features.published import PublishedFeatures, published
from clickgate.features.store import Entry, FeatureStore
from clickgate.features.tables import contents, updating
from clickgate.features.views import View, views
from clickgate.ingestion.stored.as_served import VIEWS
from clickgate.objectives import objectives_of
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)


class FeastStore(FeatureStore):
    """A workspace's features, kept in Feast.

    A join first publishes any stored partition that it would miss, unless `publishes` is off. It is off in
    the service, which cannot wait, and in a pipeline's components, which may not share the online store.

    `warn` is called once with each warning about the joined rows. A workflow passes a list's `append`, and
    puts that list in its result.
    """

    def __init__(
        self,
        storage: Storage,
        config: Config,
        *,
        publishes: bool = True,
        workers: Workers = HERE,
        warn: Callable[[str], None] = lambda message: logger.warning(f"Warning: {message}"),
    ) -> None:
        self._storage, self._config, self._publishes = storage, config, publishes
        self._online, self._workers = OnlineReader(storage, config), workers
        self._warn = cache(lambda message: warn(message))  # so that each message is given once

    def __reduce__(self) -> tuple[Callable[[Storage, Config], "FeastStore"], tuple[Storage, Config]]:
        """A copy on a worker only joins, and logs its warnings. The process that sent it publishes."""
        return partial(FeastStore, publishes=False), (self._storage, self._config)

    def publish(self) -> PublishedFeatures:
        state = publishing.publish(self._storage, self._config, workers=self._workers)
        bundles.follow_champion(self._storage, self._config, self)
        return state

    def workers_for(self, schema: Schema) -> Workers:
        self._published_for(schema)
        return self._workers

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        state = self._published_for(schema)
        self._warn_of_missing_times(frame, schema)
        self._warn_of_trimmed_counts(frame, schema, state)
        given = only_sound_values(self._storage.ledger, frame, schema) if VIEWS in frame.columns else frame
        joined = stages.complete(
            given, schema, self._storage.now(), lambda rows, some: self._join(rows, schema, some, state)
        )
        if VIEWS in frame.columns:  # The columns come in the same order, whether or not they were kept.
            frame = frame.drop(
                VIEWS, pl.selectors.by_name(dict(schema.store_fields).keys() - dict(schema.log_fields))
            )
        return frame.with_columns(joined[name] for name, _ in (*schema.derived_fields, *schema.store_fields))

    def look_up(self, frame: pl.DataFrame, schema: Schema, some: Sequence[View]) -> pl.DataFrame:
        return self._join(frame, schema, some, self._published_for(schema))

    def latest(self, view: View, keys: Sequence[str]) -> list[Entry]:
        return self._online.read(view, keys)

    def is_stale(self, state: PublishedFeatures) -> bool:
        return marks.is_stale(self._storage.ledger, self._online.online_store, state)

    def reconnect(self) -> None:
        config, now, store = self._config, read_config(self._storage.root), self._online.online_store
        if (now.name, now.stores.online) != (config.name, config.stores.online):
            stores = config.stores.model_copy(update={"online": now.stores.online})
            config = config.model_copy(update={"name": now.name, "stores": stores})
        elif not isinstance(store, RedisStore) or store.project == project_of(self._storage.ledger, config):
            return
        # The reader first: once the mark is found, what is read must come from the same store.
        self._online = OnlineReader(self._storage, config)
        self._config = config

    def _published_for(self, schema: Schema) -> PublishedFeatures:
        state = published(self._storage.ledger)
        if any(self._must_publish(view, state) for view in views(schema)):
            return publishing.publish(self._storage, self._config, schema, workers=self._workers)
        return state

    def _join(
        self, frame: pl.DataFrame, schema: Schema, some: Sequence[View], state: PublishedFeatures
    ) -> pl.DataFrame:
        try:
            return offline.join(self._storage.files, state, self._storage.now(), frame, some)
        except contents.UNREADABLE:
            newer = published(self._storage.ledger)
        if newer != state and all(view.name in newer.tables for view in views(schema)):
            return self._join(frame, schema, some, newer)  # Another process has replaced a file meanwhile.
        with publishing.publish_and_hold(self._storage, self._config, schema) as mended:
            return offline.join(self._storage.files, mended, self._storage.now(), frame, some)

    def _must_publish(self, view: View, state: PublishedFeatures) -> bool:
        table = state.tables.get(view.name)
        if table is None or not self._publishes:
            return table is None
        checks = updating.has_new_partitions, updating.holds_removed_rows
        return any(check(self._storage.ledger, view, table) for check in checks)

    def _warn_of_missing_times(self, frame: pl.DataFrame, schema: Schema) -> None:
        timed = [name for name, derived in schema.derived.items() if derived.time]
        is_labelled = any(column in frame.columns for column in objectives_of(schema).columns)
        if timed and is_labelled and (TIME not in frame.columns or frame[TIME].has_nulls()):
            self._warn(f"Some labelled rows have no time, so derived.{timed[0]} reads the present for them.")

    def _warn_of_trimmed_counts(self, frame: pl.DataFrame, schema: Schema, state: PublishedFeatures) -> None:
        for view in views(schema) if TIME in frame.columns else ():
            trimmed = state.tables[view.name].trimmed_through
            if trimmed and view.ttl and (frame[TIME] < trimmed + view.ttl).any():
                self._warn(
                    f"Rows from before {trimmed + view.ttl:%Y-%m-%d %H:%M} UTC may lack {view.entity}'s "
                    "counts: retention.logs has cleared the logs that those came from."
                )
