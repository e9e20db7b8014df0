"""A request's rows, read as a version's columns."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from operator import itemgetter

from clickgate.config.schema import Field
from clickgate.config.source import Source
from clickgate.logs.formats.chunks import folded
from clickgate.serving.requests import cells
from clickgate.serving.requests.bodies import Row
from clickgate.serving.requests.cells import CellError, Column
from clickgate.serving.requests.columns import Columns
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.numbers import respelled
from clickgate.serving.requests.times import read_times

_LONGEST_NAME = 200
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)\Z")
_folded = lru_cache(maxsize=4_096)(folded)


class Rows:
    def __init__(self, name: str, rows: list[Row], context: Row, source: Source) -> None:
        """`name` is what the request calls its rows. `context` holds wherever a row lacks a column."""
        self._name, self._rows, self._context, self._source = name, rows, context, source
        self._own: set[str] = set().union(*rows)
        self._given = self._own.union(context)
        # As in a file's header, a name may be spelled in another case.
        self._spellings = {_folded(name): name for name in self._given if len(name) <= _LONGEST_NAME}

    def __len__(self) -> int:
        return len(self._rows)

    def columns(self, fields: Sequence[Field], separator: str) -> Columns:
        columns: Columns = {name: [None] for name, _ in fields}
        # Two fields whose names differ only in case must not borrow each other's cells.
        others = self._given.difference(columns)
        for field in fields:
            if field.name in self._given or (others and self._spelled(field.name) in others):
                columns[field.name] = self.column(field, separator)
        return columns

    def column(self, field: Field, separator: str = ",") -> Column:
        name = self._spelled(field.name)
        try:
            return self._read(field, self._cells(name), separator)
        except CellError as error:
            raise self._blame(name, error) from None

    def times(self, column: str | None) -> list[datetime | None]:
        if column is None or (name := self._spelled(column)) not in self._given:
            return [None]
        try:
            return read_times(self._cells(name), self._source)
        except CellError as error:
            raise self._blame(name, error) from None

    def _read(self, field: Field, given: Column, separator: str) -> Column:
        mark = self._source.decimal
        if field.kind == "numeric":
            if mark != "," or str not in map(type, given):
                with contextlib.suppress(CellError):
                    return cells.read("numeric", given, separator)
            given = respelled(given, mark)
        elif field.kind == "categorical" and mark == ",":
            given = [_DECIMAL_COMMA.sub(r"\1.\2", cell) if isinstance(cell, str) else cell for cell in given]
        return cells.read(field.kind, given, separator)

    def _spelled(self, name: str) -> str:
        return name if name in self._given else self._spellings.get(_folded(name), name)

    def _cells(self, name: str) -> Column:
        shared = self._context.get(name)
        if name not in self._own:
            return [shared]
        try:
            return list(map(itemgetter(name), self._rows))
        except KeyError:
            return [row.get(name, shared) for row in self._rows]

    def _blame(self, name: str, error: CellError) -> RequestError:
        where = f"{self._name}[{error.row}]" if name in self._rows[error.row] else "context"
        return RequestError(f"{where}.{name}", str(error))
