"""Gives a request's rows the entity features that training's join would give them.

The online store holds only each entity's newest values. They serve any row at or after their stamp and
within their TTL. A row from before the stamp, as in a replayed log, goes to the offline join instead.
"""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from itertools import zip_longest
from operator import iconcat

import numpy as np
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.features.published import AFTER_PAUSE, PublishedFeatures, PublishedTable, published
from clickgate.features.store import Entry, FeatureStore, blank, read_published
from clickgate.features.views import View, views
from clickgate.ingestion.values.json_cells import Column
from clickgate.runtime.native.lists import fetch_tuples
from clickgate.serving import metrics
from clickgate.serving.lineup import ServedVersion
from clickgate.serving.lookup.cache import Cache
from clickgate.serving.lookup.derived_fields import derived_columns
from clickgate.serving.lookup.expiry import expired_rows
from clickgate.serving.lookup.offline_store import OfflineStore
from clickgate.serving.lookup.preloading import Preloader
from clickgate.serving.lookup.publisher import Publisher
from clickgate.serving.requests.columns import Columns, key_column, keys_size, spread
from clickgate.serving.requests.sizes import distinct, require_room
from clickgate.storage.stores import Storage

KEYS_PER_TIMEOUT = 200
"""A request gets `serving.store_timeout_ms` for every so many keys that it must read."""
REST_SECONDS = 1
"""After a failure the store is left alone this long, so that requests do not each wait for it."""
_CONNECT_SECONDS = 30
_STANDING_BY_SECONDS = 0.005

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class JoinedRequest:
    """A request's columns with their features."""

    columns: Columns
    ages: list[float | None]
    """Seconds since each row's freshest counts were stamped."""
    degraded: bool


@dataclass(slots=True)
class _ViewLookup:
    """What one request needs from one view."""

    view: View
    table: PublishedTable
    cache: Cache
    keys: Column
    entries: list[Entry | None]
    seconds: NDArray[np.float64]
    """The time that each row is joined as of."""


@dataclass(frozen=True)
class _OnlineState:
    """Holds the record of what was last published to the online store, and a cache for each view."""

    published: PublishedFeatures
    caches: dict[str, Cache]
    reported: set[str]
    """The views whose expiry has been written to the server's log."""


class FeatureLookup:
    def __init__(
        self, storage: Storage, config: Config, store: FeatureStore, preloader: Preloader | None
    ) -> None:
        self._preloader = preloader
        self._views: frozenset[View] = frozenset()
        self._storage, self._config, self._settings = storage, config, config.serving
        self._store, self._publisher = store, Publisher(storage, config, store)
        self._is_local = not config.stores.online
        # Feast shares one SQLite connection, so only a remote store gains from more readers.
        self._readers = ThreadPoolExecutor(1 if self._is_local else 8, "online-store")
        self._offline = OfflineStore(config.serving, store)
        self._online = _OnlineState(PublishedFeatures(), {}, set())
        self._simulated = config.clock == "simulated"
        self._resting_until = 0.0

    def prepare(self, schema: Schema) -> None:
        """Import Feast and connect now, rather than inside a request's time limit."""
        self._publisher.watch(views(schema))
        self.follow()
        try:
            for view in views(schema):
                if _has_rows(self._online, view):
                    self._readers.submit(self._store.latest, view, [""]).result(_CONNECT_SECONDS)
        except Exception as error:
            logger.warning("The online store is not answering: %r", error)
        self._views = self._views.union(views(schema))

    def follow(self) -> None:
        """Replace the cache of each view that was published anew."""
        old, new = self._online, published(self._storage.ledger)
        if new != old.published:
            caches = {
                name: old.caches[name] if old.published.tables.get(name) == table else Cache(self._settings)
                for name, table in new.tables.items()
            }
            self._online = _OnlineState(new, caches, set())
            self._offline.forget()
        for view in self._views:
            if self._preloader and _has_rows(online := self._online, view):
                self._preloader.fill(view, online.published, online.caches[view.name])

    def close(self) -> None:
        if self._preloader:
            self._preloader.close()
        self._publisher.close()
        self._offline.close()
        self._readers.shutdown(wait=False, cancel_futures=True)

    async def join(
        self, served: ServedVersion, columns: Columns, times: list[datetime | None], rows: int, now: datetime
    ) -> JoinedRequest:
        """Add the derived fields to `columns`, and the store's values wherever the request gave none."""
        if self._preloader:
            self._preloader.give_way()
        if self._simulated and served.views:
            self.follow()  # a replay outruns any polling
        schema, ages, degraded = served.model.schema, np.full(1, np.nan), False
        for stage in served.stages:
            if stage.derived:
                columns = columns | await derived_columns(
                    columns, schema, stage.derived, times, now, self._settings
                )
            if stage.views:
                columns, age, failed = await self._look_up(schema, stage.views, columns, times, rows, now)
                ages, degraded = np.fmin(ages, age), degraded or failed
        return JoinedRequest(columns, ages.tolist(), degraded)

    async def _look_up(
        self, schema: Schema, views: Sequence[View], columns: Columns, times: Column, rows: int, now: datetime
    ) -> tuple[Columns, NDArray[np.float64], bool]:
        """Return `columns` with the fields of `views`, their counts' age, and whether some are lacking."""
        online = self._online
        wanted = [v for v in views if any(None in columns[name] for name, _ in v.fields)]
        lookups = [
            _from_cache(online, v, key_column(columns, v, self._settings), times, now)
            for v in wanted
            if _has_rows(online, v)
        ]
        degraded = not await self._read_misses(lookups) or (bool(wanted) and self._publisher.is_behind)
        degraded |= any(self._has_expired(online, view, columns, times, rows, now) for view in wanted)

        found: Columns = {}
        ages = np.full(1, np.nan)
        elsewhere = np.full(rows, any(view.name not in online.published.tables for view in wanted))
        for lookup in lookups:
            values, age = _valid_values(lookup)
            found |= values
            elsewhere |= self._needs_offline_join(lookup, age, now, timed=any(times))
            if lookup.view.ttl and not lookup.view.recent:  # those change only with a click
                ages = np.fmin(ages, np.where(age < 0, np.nan, age))
        if elsewhere.any():
            places = np.flatnonzero(elsewhere).tolist()
            degraded |= not await self._join_offline(schema, views, columns, times, found, places, rows)
        merged = {name: _prefer_supplied(columns[name], values, rows) for name, values in found.items()}
        return columns | merged, ages, degraded

    def _has_expired(
        self, online: _OnlineState, view: View, columns: Columns, times: Column, rows: int, now: datetime
    ) -> bool:
        """Whether all of the view's values have expired for a row that has a key and does not supply them."""
        expired = expired_rows(view, online.published, times, now)
        if not any(expired):
            return False
        keys = zip(*(spread(columns[name], rows) for name in view.keys), strict=True)
        supplied = zip(*(spread(columns[name], rows) for name, _ in view.fields), strict=True)
        each = zip(spread(expired, rows), keys, supplied, strict=True)
        if not any(gone and None not in key and None in own for gone, key, own in each):
            return False
        if view.name not in online.reported:
            online.reported.add(view.name)
            logger.warning(
                "Replies are degraded: for every key, %s has expired by the time of the rows. "
                "Deliver newer logs or, for a pinned Bento, package it again.",
                view.fields[0].name,
            )
        return True

    async def _read_misses(self, lookups: list[_ViewLookup]) -> bool:
        """Read the uncached keys in one batch. If the store fails, leave them blank and return false."""
        misses = [(lookup, keys) for lookup in lookups if (keys := _missing_keys(lookup))]
        count = sum(len(keys) for _, keys in misses)
        metrics.CACHE_HITS.inc(sum(len(lookup.keys) for lookup in lookups) - count)
        if not misses:
            return True
        metrics.CACHE_MISSES.inc(count)
        answers = await self._ask(misses, count) if time.monotonic() >= self._resting_until else None
        for place, (lookup, _) in enumerate(misses):
            read = answers[place] if answers else {}
            nothing = blank(lookup.view)
            pairs = zip(lookup.keys, lookup.entries, strict=True)
            lookup.entries = [entry or read.get(key, nothing) for key, entry in pairs]
        return answers is not None

    async def _ask(
        self, misses: list[tuple[_ViewLookup, Column]], count: int
    ) -> list[dict[str, Entry]] | None:
        seconds = self._settings.store_timeout_ms / 1e3 * math.ceil(count / KEYS_PER_TIMEOUT)
        try:
            async with asyncio.timeout(seconds):
                reading = self._readers.submit(self._read, misses)
                # SQLite gives the interpreter up at every row, and two busy threads lose more than they gain.
                if self._is_local and wait([reading], min(seconds, _STANDING_BY_SECONDS)).done:
                    return reading.result()
                return await asyncio.wrap_future(reading)
        except Exception as error:
            if time.monotonic() >= self._resting_until:
                logger.warning("Scoring without the online store: %r", error)
            self._resting_until = time.monotonic() + REST_SECONDS
            return None

    def _read(self, misses: list[tuple[_ViewLookup, Column]]) -> list[dict[str, Entry]]:
        """Read the store and fill the caches, so that an answer which comes too late is still of use."""
        asked = [(lookup.view, keys) for lookup, keys in misses]
        answers = read_published(self._store, self._online.published, asked)
        for (lookup, _), answer in zip(misses, answers, strict=True):
            lookup.cache.put(answer)
        return answers

    def _needs_offline_join(
        self, lookup: _ViewLookup, age: NDArray[np.float64], now: datetime, *, timed: bool
    ) -> NDArray[np.bool_]:
        """Mark the rows whose values are not online: those replaced, expired or not yet published."""
        # Online stamps are cut to whole seconds. Those of counts were whole; a side table's may not be.
        beyond = age < (1 if timed and not lookup.view.rolling else 0)
        pending, expired, ttl = lookup.table.next_stamp, lookup.table.expired_through, lookup.view.ttl
        if expired and ttl:
            beyond = beyond | (np.isnan(age) & (lookup.seconds < (expired + ttl).timestamp()))
        # On the wall clock, values that have fallen due are being published; live traffic does not wait.
        if pending and (self._simulated or pending > now):
            beyond = beyond | (lookup.seconds >= pending.timestamp())
        return beyond

    async def _join_offline(
        self,
        schema: Schema,
        views: Sequence[View],
        columns: Columns,
        times: Column,
        found: Columns,
        places: list[int],
        rows: int,
    ) -> bool:
        """Overwrite `found` at `places` from the offline join. If that fails, blank them; return false."""
        # Twice, because the join passes them through several libraries, which each make a copy.
        size = 2 * keys_size(columns, {key for view in views for key in view.keys}, rows)
        require_room("the keys of rows that are older than the online store's values", size, self._settings)
        try:
            answers = await self._offline.read(schema, views, columns, times, places)
        except Exception as error:
            logger.warning("Scoring %d earlier rows without the offline store: %r", len(places), error)
            answers = []
        for index, (name, _) in enumerate(field for view in views for field in view.fields):
            found[name] = list(spread(found.get(name, [None]), rows))
            for place, answer in zip_longest(places, answers):
                found[name][place] = answer and answer[index]
        return bool(answers)


def _has_rows(online: _OnlineState, view: View) -> bool:
    return view.name in online.published.tables and online.published.tables[view.name].has_rows


def _from_cache(
    online: _OnlineState, view: View, keys: Column, times: list[datetime | None], now: datetime
) -> _ViewLookup:
    present = online.published.present(view, now)
    seconds = np.array([(time or present).timestamp() for time in times])
    table, cache = online.published.tables[view.name], online.caches[view.name]
    keys = _online_keys(view, table, keys, seconds)
    entries = cache.get(keys)
    if None in keys:
        entries = [blank(view) if key is None else entry for key, entry in zip(keys, entries, strict=True)]
    return _ViewLookup(view, table, cache, keys, entries, seconds)


def _online_keys(view: View, table: PublishedTable, keys: Column, seconds: NDArray[np.float64]) -> Column:
    """Return the keys to read. Counts made since an old log's end have a prefix: see `tables.pausing`."""
    if not (view.ttl and table.paused_at and table.last_stamp != table.paused_at):
        return keys
    later = (seconds >= (table.paused_at + view.ttl).timestamp()).tolist()
    rows = max(len(keys), len(later))
    renamed = {same: key and AFTER_PAUSE + key for same, key in distinct(keys).items()}
    pairs = zip(spread(keys, rows), spread(later, rows), strict=True)
    return [renamed[id(key)] if is_later else key for key, is_later in pairs]


def _missing_keys(lookup: _ViewLookup) -> Column:
    if None not in lookup.entries:
        return []
    return list({key: None for key, entry in zip(lookup.keys, lookup.entries, strict=True) if entry is None})


def _valid_values(lookup: _ViewLookup) -> tuple[Columns, NDArray[np.float64]]:
    """Return the unexpired values by field, and their age in seconds. Feast's reads ignore the TTL."""
    view, width = lookup.view, 1 + len(lookup.view.fields)
    fetch_tuples(lookup.entries, width)
    cells: Column = reduce(iconcat, lookup.entries, [])  # flattening and striding transposes fastest
    stamps, *values = (cells[first::width] for first in range(width))
    age = lookup.seconds - np.array(stamps, np.float64)
    if view.ttl and (expired := np.flatnonzero(age >= view.ttl.total_seconds())).size:
        values = [spread(column, len(age)) for column in values]
        for column in values:
            for place in expired.tolist():
                column[place] = None
        age[expired] = np.nan
    return {name: column for (name, _), column in zip(view.fields, values, strict=True)}, age


def _prefer_supplied(supplied: Column, stored: Column, rows: int) -> Column:
    if supplied == [None]:
        return stored
    pairs = zip(spread(supplied, rows), spread(stored, rows), strict=True)
    return [other if own is None else own for own, other in pairs]
