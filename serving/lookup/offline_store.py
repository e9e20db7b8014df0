"""Gets features from training's join, for the rows that the online store cannot answer."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from clickgate.config.schema import TIME, Schema
from clickgate.config.serving import Serving
from clickgate.features.store import Entry, FeatureStore
from clickgate.features.views import View
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.ingestion.values.json_cells import Column
from clickgate.serving.lookup.cache import Cache
from clickgate.serving.requests.columns import Columns, pick, spread

TIMEOUT_SECONDS = 45
"""This is shorter than the minute after which BentoML gives a request up."""


class OfflineStore:
    def __init__(self, serving: Serving, store: FeatureStore) -> None:
        self._serving, self._store = serving, store
        self._joiner = ThreadPoolExecutor(1, "offline-join")
        self.forget()

    def forget(self) -> None:
        """Empty the cache. Newly published features may hold late rows, which change the past."""
        self._cache = Cache(self._serving)

    def close(self) -> None:
        self._joiner.shutdown(wait=False, cancel_futures=True)

    async def read(
        self, schema: Schema, views: Sequence[View], columns: Columns, times: Column, places: list[int]
    ) -> list[Entry]:
        """Return the fields of `views` for the rows at `places`, and cache them for a shadow or a retry."""
        cache, keys = self._cache, {key: columns[key] for view in views for key in view.keys}
        asked = {
            name: spread(pick(column, places), len(places)) for name, column in {**keys, TIME: times}.items()
        }
        definition = " ".join(view.name for view in views)
        questions = [(definition, *row) for row in zip(*asked.values(), strict=True)]
        if all(known := cache.get(questions)):
            return list(filter(None, known))
        frame = pl.DataFrame(asked, {**dict.fromkeys(keys, pl.String), TIME: TIME_TYPE})
        async with asyncio.timeout(TIMEOUT_SECONDS):
            loop = asyncio.get_running_loop()
            joined = await loop.run_in_executor(self._joiner, self._store.look_up, frame, schema, views)
        answers = joined[[name for view in views for name, _ in view.fields]].rows()
        # A row without a time is joined as of the present, which moves.
        cache.put(
            {question: answer for question, answer in zip(questions, answers, strict=True) if question[-1]}
        )
        return answers
