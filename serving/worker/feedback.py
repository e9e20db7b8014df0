"""Stores which impressions were shown and which clicked."""

import asyncio
from datetime import UTC, datetime

import polars as pl

from clickgate.config.schema import ID, TIME
from clickgate.ingestion.stored.two_streams import UNTIMED
from clickgate.ingestion.values import json_cells
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.serving import metrics
from clickgate.serving.requests.bodies import Feedback, Stored
from clickgate.serving.requests.errors import RequestError
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

_Event = tuple[str, datetime, bool, bool]
_TYPES = pl.Schema(
    {ID: pl.String(), TIME: TIME_TYPE, partitions.CLICKED: pl.Boolean(), UNTIMED: pl.Boolean()}
)


class FeedbackLog:
    """Replies only once the events are stored. Requests that arrive during a write share the next one."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._events: list[_Event] = []
        self._next_write: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    async def store(self, feedback: Feedback) -> Stored:
        if feedback.time and not 1970 <= feedback.time.year < 9999:
            raise RequestError("time", "the year is out of range")
        time = (feedback.time or self._storage.now()).astimezone(UTC)
        shown, clicked = _ids("shown", feedback.shown), _ids("clicked", feedback.clicked)
        if shown or clicked:
            for ids, is_click in ((shown, False), (clicked, True)):
                self._events += ((id_, time, is_click, feedback.time is None) for id_ in ids)
            self._next_write = self._next_write or asyncio.create_task(self._write())
            await asyncio.shield(self._next_write)
        metrics.SHOWN.inc(len(shown))
        metrics.CLICKED.inc(len(clicked))
        return Stored(len(shown), len(clicked))

    async def _write(self) -> None:
        async with self._writing:
            events, self._events, self._next_write = self._events, [], None
            try:
                await asyncio.to_thread(self._append, events)
            except Exception as error:
                problem = f"The feedback was not stored ({type(error).__name__}); send it again."
                raise RequestError(None, problem, 503) from error

    def _append(self, events: list[_Event]) -> None:
        partitions.append(self._storage, partitions.FEEDBACK, pl.DataFrame(events, _TYPES, orient="row"))


def _ids(name: str, given: list[str | int]) -> list[str]:
    ids = json_cells.read("categorical", given)
    if None in ids:
        raise RequestError(f"{name}[{ids.index(None)}]", "an impression id cannot be empty")
    return ids
