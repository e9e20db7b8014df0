"""A request's times. The two usual spellings are read here; all others by the log's own parser."""

import re
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.source import Source
from clickgate.logs import times
from clickgate.serving.requests import cells
from clickgate.serving.requests.cells import CellError, Column

_EPOCH = re.compile(r"[1-3]\d{9}(\d{3}){0,3}", re.ASCII)
_ZONED = re.compile(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-][01]\d:?[0-5]\d)", re.ASCII)


def read_times(given: Column, source: Source) -> list[datetime | None]:
    texts = cells.read("categorical", given, ",")
    found = [None if source.time_format else _usual(text) for text in texts]
    if found.count(None) > texts.count(None):
        found = times.parse(pl.Series(texts, dtype=pl.String), source).to_list()
    for row, (text, time) in enumerate(zip(texts, found, strict=True)):
        if text is not None and time is None:
            spelling = source.time_format or "ISO 8601, or seconds or milliseconds since 1970"
            raise CellError(f"{text[:40]!r} is not a time; write {spelling}", row)
    return found


def _usual(text: str | None) -> datetime | None:
    if text is None:
        return None
    if _EPOCH.fullmatch(text):
        return times.EARLIEST + timedelta(microseconds=int(text.ljust(16, "0")[:16]))
    try:
        return datetime.fromisoformat(text).astimezone(UTC) if _ZONED.fullmatch(text) else None
    except ValueError:
        return None
