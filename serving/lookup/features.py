"""Gives a request's rows the entity features that training's join would give them.

The online store holds only each entity's newest values. They serve any row at or after their stamp and
within their TTL. A row from before the stamp, as in a replayed log, goes to the offline join instead.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.features.published import AFTER_PAUSE, PublishedTable, published
from clickgate.features.store import FeatureStore
from clickgate.features.views import View, views
from clickgate.ingestion.values.json_cells import Column
from clickgate.serving.lineup import ServedVersion
from clickgate.serving.lookup.expiry import expired_rows
from clickgate.serving.lookup.offline_store import OfflineStore
from clickgate.serving.lookup.online_entries import OnlineEntries
from clickgate.serving.lookup.online_state import OnlineState
from clickgate.serving.lookup.publisher import Publisher
from clickgate.serving.requests.columns import Columns, key_column, keys_size, spread
from clickgate.serving.requests.sizes import distinct, require_room
from clickgate.storage.stores import Storage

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
    keys: Column
    seconds: NDArray[np.float64]
    """The time that each row is joined as of."""


class FeatureLookup:
    def __init__(self, storage: Storage, config: Config, store: FeatureStore) -> None:
        self._storage, self._config, self._settings = storage, config, config.serving
        self._entries, self._publisher = OnlineEntries(config, store), Publisher(storage, config, store)
        self._offline = OfflineStore(config.serving, store)
        self._online = OnlineState()
        self._simulated = config.clock == "simulated"

    def prepare(self, schema: Schema) -> None:
        """Import Feast and connect now, rather than inside a request's time limit."""
        self._publisher.watch(views(schema))
        self.follow()
        self._entries.connect(filter(self._online.has_rows, views(schema)))

    def follow(self) -> None:
        """Take up whatever has been published anew."""
        if (new := published(self._storage.ledger)) != self._online.published:
            self._online = self._online.after(new, self._storage.files, self._settings)
            self._offline.forget()

    def close(self) -> None:
        self._publisher.close()
        self._offline.close()
        self._entries.close()

    async def join(
        self, served: ServedVersion, columns: Columns, times: list[datetime | None], rows: int, now: datetime
    ) -> JoinedRequest:
        """Add the derived fields to `columns`, and the store's values wherever the request gave none."""
        if self._simulated and served.views:
            self.follow()  # a replay outruns any polling
        schema, ages, degraded = served.model.schema, np.full(1, np.nan), False
        for derived, some in served.stages:
            if derived:
                columns = columns | await derived.compute(columns, times, now, self._settings)
            if some:
                columns, age, failed = await self._look_up(schema, some, columns, times, rows, now)
                ages, degraded = np.fmin(ages, age), degraded or failed
        return JoinedRequest(columns, ages.tolist(), degraded)

    async def _look_up(
        self, schema: Schema, views: Sequence[View], columns: Columns, times: Column, rows: int, now: datetime
    ) -> tuple[Columns, NDArray[np.float64], bool]:
        """Return `columns` with the fields of `views`, their counts' age, and whether some are lacking."""
        online = self._online
        wanted = [v for v in views if any(None in columns[name] for name, _ in v.fields)]
        lookups = [
            _lookup_of(online, v, key_column(columns, v, self._settings), times, now)
            for v in wanted
            if online.has_rows(v)
        ]
        cells, is_whole = await self._entries.cells(online, [(one.view, one.keys) for one in lookups])
        degraded = not is_whole or (bool(wanted) and self._publisher.is_behind)
        degraded |= any(self._has_expired(online, view, columns, times, rows, now) for view in wanted)

        found: Columns = {}
        ages = np.full(1, np.nan)
        elsewhere = np.full(rows, any(view.name not in online.published.tables for view in wanted))
        for lookup, own in zip(lookups, cells, strict=True):
            values, age = _valid_values(lookup, own)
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
        self, online: OnlineState, view: View, columns: Columns, times: Column, rows: int, now: datetime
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


def _lookup_of(
    online: OnlineState, view: View, keys: Column, times: list[datetime | None], now: datetime
) -> _ViewLookup:
    present = online.published.present(view, now)
    seconds = np.array([(time or present).timestamp() for time in times])
    table = online.published.tables[view.name]
    return _ViewLookup(view, table, _online_keys(view, table, keys, seconds), seconds)


def _online_keys(view: View, table: PublishedTable, keys: Column, seconds: NDArray[np.float64]) -> Column:
    """Return the keys to read. Counts made since an old log's end have a prefix: see `tables.pausing`."""
    if not (view.ttl and table.paused_at and table.last_stamp != table.paused_at):
        return keys
    later = (seconds >= (table.paused_at + view.ttl).timestamp()).tolist()
    rows = max(len(keys), len(later))
    renamed = {same: key and AFTER_PAUSE + key for same, key in distinct(keys).items()}
    pairs = zip(spread(keys, rows), spread(later, rows), strict=True)
    return [renamed[id(key)] if is_later else key for key, is_later in pairs]


def _valid_values(lookup: _ViewLookup, cells: Column) -> tuple[Columns, NDArray[np.float64]]:
    """Return the unexpired values by field, and their age in seconds. Feast's reads ignore the TTL."""
    view, width = lookup.view, 1 + len(lookup.view.fields)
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
