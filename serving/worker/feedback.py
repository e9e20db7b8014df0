"""Stores which impressions were shown and where, which were clicked, and the further objectives' events."""

import asyncio
from collections import defaultdict
from datetime import UTC
from typing import Any

import numpy as np
import polars as pl

from clickgate.config.schema import ID, TIME
from clickgate.ingestion.stored.two_streams import UNTIMED
from clickgate.ingestion.values import json_cells
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.positions import POSITION
from clickgate.serving import metrics
from clickgate.serving.requests.bodies import Feedback, Stored
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.worker.settings import LiveSettings
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

_Rows = dict[str, list[tuple[Any, ...]]]
"""Rows that wait to be stored, by their kind of partition."""
_EVENT_TYPES = pl.Schema({ID: pl.String(), TIME: TIME_TYPE, partitions.VALUE: pl.Float32()})
_LARGEST = float(np.finfo(np.float32).max)
_LONGEST_POSITION = 100
_TYPES = pl.Schema(
    {
        ID: pl.String(),
        TIME: TIME_TYPE,
        partitions.CLICKED: pl.Boolean(),
        UNTIMED: pl.Boolean(),
        POSITION: pl.String(),
    }
)


class FeedbackLog:
    """Replies only once the events are stored. Requests that arrive during a write share the next one."""

    def __init__(self, storage: Storage, settings: LiveSettings) -> None:
        self._storage, self._settings = storage, settings
        self._waiting: _Rows = defaultdict(list)
        self._next_write: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    async def store(self, feedback: Feedback) -> Stored:
        if feedback.time and not 1970 <= feedback.time.year < 9999:
            raise RequestError("time", "the year is out of range")
        time = (feedback.time or self._storage.now()).astimezone(UTC)
        shown, clicked = _ids("shown", feedback.shown), _ids("clicked", feedback.clicked)
        positions = self._positions(feedback, shown)
        shown += positions.keys() - set(shown)
        events = {name: self._events(name, given) for name, given in feedback.events.items()}
        if shown or clicked or any(events.values()):
            for ids, is_click in ((shown, False), (clicked, True)):
                self._waiting[partitions.FEEDBACK] += (
                    (id_, time, is_click, feedback.time is None, positions.get(id_)) for id_ in ids
                )
            for name, found in events.items():
                self._waiting[partitions.events(name)] += ((id_, time, value) for id_, value in found)
            self._next_write = self._next_write or asyncio.create_task(self._write())
            await asyncio.shield(self._next_write)
        metrics.SHOWN.inc(len(shown))
        metrics.CLICKED.inc(len(clicked))
        counts = {name: len(found) for name, found in events.items()}
        for name, count in counts.items():
            metrics.EVENTS.labels(name).inc(count)
        return Stored(len(shown), len(clicked), counts)

    def _positions(self, feedback: Feedback, shown: list[str]) -> dict[str, str]:
        """Each reported position, as text, by its impression's id."""
        given, columns = feedback.positions, self._settings.config.columns
        if isinstance(given, dict):
            shown, given = _ids("positions", list(given)), list(given.values())
        elif given and len(given) != len(shown):
            raise RequestError(
                "positions", f"give one for each of the {len(shown):,} ids of `shown`, or an object"
            )
        if any(len(str(position)) > _LONGEST_POSITION for position in given):
            raise RequestError("positions", f"a position holds at most {_LONGEST_POSITION} characters")
        try:
            if columns.position in columns.numeric:
                json_cells.read("numeric", given)
        except json_cells.CellError as error:
            raise RequestError(
                f"positions[{error.row}]", f"{error}, yet columns.position is numeric"
            ) from None
        return dict(zip(shown, map(str, given), strict=False))

    def _events(self, name: str, given: list[str | int] | dict[str, float]) -> list[tuple[str, float]]:
        """The id and the value of each of an objective's events."""
        config, field = self._settings.config, f"events.{name[:100]}"
        if name not in config.objectives:
            known = ", ".join(config.objectives) or "none"
            raise RequestError(field, f"there is no such further objective; clickgate.yaml lists {known}")
        if config.columns.time is None:
            raise RequestError(field, "events are matched by id and time, so they need columns.time")
        is_number = config.objectives[name].task == "regression"
        if given and is_number != isinstance(given, dict):
            raise RequestError(
                field, "give an object with a number for each id" if is_number else "give a list of ids"
            )
        values = list(given.values()) if isinstance(given, dict) else [1.0] * len(given)
        if any(abs(value) > _LARGEST for value in values):
            raise RequestError(field, "a number is out of range")
        return list(zip(_ids(field, list(given)), values, strict=True))

    async def _write(self) -> None:
        async with self._writing:
            events, self._waiting, self._next_write = self._waiting, defaultdict(list), None
            try:
                await asyncio.to_thread(self._append, events)
            except Exception as error:
                problem = f"The feedback was not stored ({type(error).__name__}); send it again."
                raise RequestError(None, problem, 503) from error

    def _append(self, waiting: _Rows) -> None:
        """If it fails halfway the caller sends all again, and an event that is stored twice counts once."""
        for kind, rows in waiting.items():
            if rows:
                types = _TYPES if kind == partitions.FEEDBACK else _EVENT_TYPES
                partitions.append(self._storage, kind, pl.DataFrame(rows, types, orient="row"))


def _ids(name: str, given: list[str | int]) -> list[str]:
    ids = json_cells.read("categorical", given)
    if None in ids:
        raise RequestError(f"{name}[{ids.index(None)}]", "an impression id cannot be empty")
    return ids
