"""Features for the rows that the online store cannot answer, from the join that training uses."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import polars as pl

from clickgate.config.schema import TIME
from clickgate.features.store import Entry, FeatureStore
from clickgate.logs.cells import TIME_TYPE
from clickgate.serving.lineup import Served
from clickgate.serving.lookup.cache import Cache
from clickgate.serving.requests.columns import Columns, pick, spread
from clickgate.storage.workspace import Workspace

TIMEOUT_SECONDS = 45
"""Inside the minute after which BentoML gives a request up."""


class OfflineStore:
    def __init__(self, workspace: Workspace, store: FeatureStore) -> None:
        self._workspace, self._store = workspace, store
        self._joiner = ThreadPoolExecutor(1, "offline-join")
        self.forget()

    def forget(self) -> None:
        """Empty the cache. Newly published features may hold late rows, which change the past."""
        self._cache = Cache(self._workspace.config.serving)

    def close(self) -> None:
        self._joiner.shutdown(wait=False, cancel_futures=True)

    async def read(
        self, served: Served, columns: Columns, times: list[datetime | None], places: list[int]
    ) -> list[Entry]:
        """The `store_fields` of the rows at `places`. They are cached, for a shadow or a retry."""
        schema, cache = served.model.schema, self._cache
        keys = {entity.key: columns[entity.key] for entity in schema.entities.values()}
        asked = {
            name: spread(pick(column, places), len(places)) for name, column in {**keys, TIME: times}.items()
        }
        definition = " ".join(view.name for view in served.views)
        questions = [(definition, *row) for row in zip(*asked.values(), strict=True)]
        if all(known := cache.get(questions)):
            return list(filter(None, known))
        frame = pl.DataFrame(asked, {**dict.fromkeys(keys, pl.String), TIME: TIME_TYPE})
        async with asyncio.timeout(TIMEOUT_SECONDS):
            loop = asyncio.get_running_loop()
            joined = await loop.run_in_executor(self._joiner, self._store.join, frame, schema)
        answers = joined[[name for name, _ in schema.store_fields]].rows()
        # A row without a time is joined as of the present, which moves.
        cache.put(
            {question: answer for question, answer in zip(questions, answers, strict=True) if question[-1]}
        )
        return answers
