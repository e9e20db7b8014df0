"""A request's rows, read as a version's columns."""

from datetime import datetime
from functools import lru_cache
from operator import itemgetter

from clickgate.config.schema import MISSING, Field, Schema
from clickgate.logs.formats.chunks import folded
from clickgate.logs.json_cells import CellError, Column, read, read_times
from clickgate.serving import metrics
from clickgate.serving.requests.bodies import Predict, Rank, table_of
from clickgate.serving.requests.columns import Columns
from clickgate.serving.requests.errors import RequestError
from clickgate.storage.workspace import Workspace

_LONGEST_NAME = 200
_folded = lru_cache(maxsize=4_096)(folded)


class RequestRows:
    def __init__(self, body: Predict | Rank, workspace: Workspace) -> None:
        self.route = type(body).__name__.lower()
        self._name, self._rows, self._context = table_of(body)
        self.received, self._source = workspace.now(), workspace.config.source
        self._own: set[str] = set().union(*self._rows)
        self._given = self._own.union(self._context)
        # As in a file's header, a name may be spelled in another case.
        self._spellings = {_folded(name): name for name in self._given if len(name) <= _LONGEST_NAME}

    def __len__(self) -> int:
        return len(self._rows)

    def require_known_column(self, schema: Schema) -> None:
        """Refuse rows that hold only columns which the model does not read: all would get the same score.

        Rows that are empty, or hold only their id or time, ask for just that score.
        """
        names = [name for name, _ in (*schema.log_fields, *schema.store_fields)]
        if any(self._spelled(name) in self._given for name in names):
            return
        roles = map(self._spelled, filter(None, (schema.columns.id, schema.columns.time)))
        if unknown := sorted(self._given.difference(roles)):
            problem = (
                f"the model reads none of the columns sent ({_listed(unknown)}); it reads {_listed(names)}"
            )
            raise RequestError(self._name, problem)

    def has_own(self, place: int, name: str) -> bool:
        """Whether the row at `place` gives the column itself, rather than by the context."""
        return self._spelled(name) in self._rows[place]

    def columns(self, schema: Schema) -> Columns:
        fields = (*schema.log_fields, *schema.store_fields)
        columns: Columns = {name: [None] for name, _ in fields}
        # Two fields whose names differ only in case must not borrow each other's cells.
        others = self._given.difference(columns)
        for field in fields:
            if field.name in self._given or (others and self._spelled(field.name) in others):
                separator = schema.columns.separator_of(field.name)
                columns[field.name] = self.column(
                    field, separator, schema.columns.missing, schema.cell_rules > 1
                )
        return columns

    def column(
        self, field: Field, separator: str = ",", missing: tuple[str, ...] = MISSING, brackets: bool = True
    ) -> Column:
        name = self._spelled(field.name)
        try:
            return read(field.kind, self._cells(name), separator, self._source.decimal, missing, brackets)
        except CellError as error:
            raise self._blame(name, error) from None

    def unread(self, read: frozenset[str], most: int) -> Columns:
        """The cells, as they were sent, of up to `most` columns that are not among those `read`."""
        others = (self._spellings[name] for name in self._spellings.keys() - read)
        names = sorted(name for name in others if name and name.isprintable()) if most else []
        if len(names) > most:
            metrics.UNKEPT.inc((len(names) - most) * len(self))
        return {name: self._cells(name) for name in names[:most]}

    def factors(self, column: str) -> Column:
        """The numbers by which `multiply_by` orders candidates. None may be missing."""
        name = self._spelled(column)
        if name not in self._given:
            raise RequestError(
                "multiply_by", f"neither a candidate nor the context has the column {column[:100]!r}"
            )
        values = self.column(Field(name, "numeric"))
        if None in values:
            field = f"{self._name}[{values.index(None)}].{name}"
            raise RequestError(field, "multiply_by needs a number for every candidate")
        return values

    def times(self, column: str | None) -> list[datetime | None]:
        if column is None or (name := self._spelled(column)) not in self._given:
            return [None]
        try:
            return read_times(self._cells(name), self._source)
        except CellError as error:
            raise self._blame(name, error) from None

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


def _listed(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:8]) + (", ..." if len(names) > 8 else "")
