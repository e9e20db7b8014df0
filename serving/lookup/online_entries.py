"""Gets the online entries of a request's keys: from a replica, from a cache, or else from Feast."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from operator import iconcat
from typing import NamedTuple

from clickgate.config import Config
from clickgate.features.published import PublishedFeatures
from clickgate.features.store import Entry, FeatureStore, blank, read_published
from clickgate.features.views import View
from clickgate.ingestion.values.json_cells import Column
from clickgate.serving import metrics
from clickgate.serving.lookup.cache import Cache
from clickgate.serving.lookup.online_state import OnlineState

KEYS_PER_TIMEOUT = 200
"""A request gets `serving.store_timeout_ms` for every so many keys that it must read."""
REST_SECONDS = 1
"""After a failure the store is left alone this long, so that requests do not each wait for it."""
_CONNECT_SECONDS = 30
_STANDING_BY_SECONDS = 0.005

logger = logging.getLogger(__name__)


class _Misses(NamedTuple):
    view: View
    cache: Cache
    keys: list[str]


class OnlineEntries:
    def __init__(self, config: Config, store: FeatureStore) -> None:
        self._store, self._timeout = store, config.serving.store_timeout_ms / 1e3
        self._is_local = not config.stores.online
        # Feast shares one SQLite connection, so only a remote store gains from more readers.
        self._readers = ThreadPoolExecutor(1 if self._is_local else 8, "online-store")
        self._resting_until = 0.0

    def connect(self, views: Iterable[View]) -> None:
        try:
            for view in views:
                self._readers.submit(self._store.latest, view, [""]).result(_CONNECT_SECONDS)
        except Exception as error:
            logger.warning("The online store is not answering: %r", error)

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    async def cells(
        self, online: OnlineState, asked: Sequence[tuple[View, Column]]
    ) -> tuple[list[Column], bool]:
        """For each view, the cells of its keys' entries, one entry after another; and whether all were had.

        The keys that are not held are read in one batch. If the store fails, they are blank.
        """
        cached, misses = {}, []
        for view, keys in asked:
            if isinstance(cache := online.held[view.name], Cache):
                cached[view.name] = entries = cache.get(keys)
                if missing := {key: None for key, own in zip(keys, entries, strict=True) if key and not own}:
                    misses.append(_Misses(view, cache, list(missing)))
        count = sum(len(one.keys) for one in misses)
        metrics.CACHE_HITS.inc(sum(len(keys) for _, keys in asked) - count)
        answers = await self._ask(online.published, misses, count) if misses else {}
        found: list[Column] = []
        for view, keys in asked:
            if isinstance(held := online.held[view.name], Cache):
                read, nothing = (answers or {}).get(view.name, {}), blank(view)
                each = (
                    own or read.get(key, nothing) for key, own in zip(keys, cached[view.name], strict=True)
                )
                found.append(reduce(iconcat, each, []))
            else:
                found.append(held.cells(keys))
        return found, answers is not None

    async def _ask(
        self, state: PublishedFeatures, misses: list[_Misses], count: int
    ) -> dict[str, dict[str, Entry]] | None:
        metrics.CACHE_MISSES.inc(count)
        if time.monotonic() < self._resting_until:
            return None
        seconds = self._timeout * math.ceil(count / KEYS_PER_TIMEOUT)
        try:
            async with asyncio.timeout(seconds):
                reading = self._readers.submit(self._read, state, misses)
                # SQLite gives the interpreter up at every row, and two busy threads lose more than they gain.
                if self._is_local and wait([reading], min(seconds, _STANDING_BY_SECONDS)).done:
                    return reading.result()
                return await asyncio.wrap_future(reading)
        except Exception as error:
            if time.monotonic() >= self._resting_until:
                logger.warning("Scoring without the online store: %r", error)
            self._resting_until = time.monotonic() + REST_SECONDS
            return None

    def _read(self, state: PublishedFeatures, misses: list[_Misses]) -> dict[str, dict[str, Entry]]:
        """Read the store and fill the caches, so that an answer which comes too late is still of use."""
        answers = read_published(self._store, state, [(one.view, one.keys) for one in misses])
        for one, answer in zip(misses, answers, strict=True):
            one.cache.put(answer)
        return {one.view.name: answer for one, answer in zip(misses, answers, strict=True)}
