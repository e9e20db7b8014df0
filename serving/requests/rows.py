"""Reads a request's rows into the columns that a version needs."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache, partial
from operator import itemgetter

import msgspec

from clickgate.config import Config
from clickgate.config.schema import MISSING, Field, Schema
from clickgate.ingestion.values.chunks import folded
from clickgate.ingestion.values.json_cells import CellError, Column, read, read_times
from clickgate.ingestion.values.limits import LINE_CHARACTERS
from clickgate.serving import metrics
from clickgate.serving.requests.bodies import Predict, Rank, table_of, too_many_values
from clickgate.serving.requests.columns import Columns
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.sizes import LONGEST_CELL_BYTES, SMALL_BODY_BYTES, size_of

_LONGEST_NAME = 200
_folded = lru_cache(maxsize=4_096)(folded)

_Reader = Callable[[Column], Column]


class _LongCellError(CellError):
    """A cell is valid but over a size limit, so the status is 413 and not 400."""


class RequestRows:
    def __init__(self, body: Predict | Rank, size: int, received: datetime, config: Config) -> None:
        """`size` is the body's length in bytes."""
        self.route, self._is_large = type(body).__name__.lower(), size > SMALL_BODY_BYTES
        self._name, self._rows, self._context = table_of(body)
        self.received, self._source, self._settings = received, config.source, config.serving
        self._own: set[str] = set().union(*self._rows)
        self._given = self._own.union(self._context)
        # As in a file's header, a name may be spelled in another case.
        self._spellings = {_folded(name): name for name in self._given if len(name) <= _LONGEST_NAME}
        self._lists: dict[object, Column] = {}
        """The columns of lists that have been read. A shadow shares them with the version that answered."""
        self._values = 0
        self._partly_shared: dict[str, int] = {}

    def partly_shared_bytes(self, names: Iterable[str]) -> int:
        """Return the size of the context's cells in `names` that only some candidates override."""
        sizes = self._partly_shared
        return sum(sizes.get(self._spelled(name), 0) for name in names) if sizes else 0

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
        missing, brackets = schema.columns.missing, schema.cell_rules > 1
        for field in fields:
            if field.name in self._given or (others and self._spelled(field.name) in others):
                separator = schema.columns.separator_of(field.name)
                columns[field.name] = self.column(field, separator, missing, brackets)
        return columns

    def column(
        self, field: Field, separator: str = ",", missing: tuple[str, ...] = MISSING, brackets: bool = True
    ) -> Column:
        name, kind, decimal = self._spelled(field.name), field.kind, self._source.decimal

        def reader(cells: Column) -> Column:
            return read(kind, cells, separator, decimal, missing, brackets)

        if kind in ("numeric", "categorical"):
            return self._read(Field(name, kind), reader)
        if (way := (field, separator, missing, brackets)) not in self._lists:
            counting = partial(self._counted, reader, 2 if kind == "sparse" else 1)
            self._lists[way] = self._read(Field(name, kind), counting, SMALL_BODY_BYTES)
        return self._lists[way]

    def texts(self, names: Sequence[str]) -> Columns:
        """Return those of the columns that the request holds, as the text that a log would hold."""
        sent = {name: spelled for name in names if (spelled := self._spelled(name)) in self._given}
        return {name: self._read(Field(own, "categorical"), _as_texts, None) for name, own in sent.items()}

    def numbers(self, column: str, setting: str) -> Column:
        """Return a column by which `setting` orders the candidates. Each must have a number in it."""
        name = self._spelled(column)
        if name not in self._given:
            raise RequestError(
                setting, f"neither a candidate nor the context has the column {column[:100]!r}"
            )
        values = self.column(Field(name, "numeric"))
        if None in values:
            field = f"{self._name}[{values.index(None)}].{name}"
            raise RequestError(field, f"{setting} needs a number for every candidate")
        return values

    def times(self, column: str | None) -> list[datetime | None]:
        if column is None or (name := self._spelled(column)) not in self._given:
            return [None]
        return self._read(Field(name, "numeric"), partial(read_times, source=self._source))

    def _spelled(self, name: str) -> str:
        return name if name in self._given else self._spellings.get(_folded(name), name)

    def _read(self, field: Field, reader: _Reader, piece_bytes: int | None = LONGEST_CELL_BYTES) -> Column:
        """Pass a column's cells through `reader`. The context's cell is read once for all candidates."""
        name, rows, places = field.name, self._rows, None
        if name not in self._own:
            cells = [self._context.get(name)]
        else:
            try:
                cells = list(map(itemgetter(name), rows))
            except KeyError:
                if (shared := self._context.get(name)) is None:
                    cells = [row.get(name) for row in rows]
                else:
                    places = [place for place, row in enumerate(rows) if name in row]
                    cells = [*(rows[place][name] for place in places), shared]
        try:
            values = (
                _in_pieces(reader, cells, piece_bytes) if self._is_large and piece_bytes else reader(cells)
            )
        except CellError as error:
            own = places or range(len(rows) if name in self._own else 0)
            where = f"{self._name}[{own[error.row]}]" if error.row < len(own) else "context"
            status = 413 if isinstance(error, _LongCellError) else 400
            raise RequestError(f"{where}.{name}", str(error), status) from None
        if places is None:
            return values
        self._partly_shared[name] = size_of(field.kind, values[-1:])
        column = values[-1:] * len(rows)
        for place, value in zip(places, values, strict=False):
            column[place] = value
        return column

    def _counted(self, reader: _Reader, weight: int, cells: Column) -> Column:
        """Read lists, and count their values against `max_values`: one JSON string may hold many."""
        lists = reader(cells)
        self._values += weight * sum(map(len, filter(None, lists)))
        if self._values > self._settings.max_values:
            raise too_many_values(self._settings)
        return lists


def _in_pieces(reader: _Reader, cells: Column, most_bytes: int) -> Column:
    """Reading takes many times the memory of what is read, so a large column is halved until it is small."""
    size = len(msgspec.json.encode(cells))
    if len(cells) == 1 and size > LONGEST_CELL_BYTES:
        raise _LongCellError(f"a cell that the model reads holds at most {LONGEST_CELL_BYTES:,} bytes")
    if len(cells) == 1 or size <= most_bytes:
        return reader(cells)
    half = len(cells) // 2
    first = _in_pieces(reader, cells[:half], most_bytes)
    try:
        return first + _in_pieces(reader, cells[half:], most_bytes)
    except CellError as error:
        error.row += half
        raise


def _as_texts(cells: Column) -> Column:
    """Return the cells as text. A list becomes JSON, and a cell that is too long for a log is dropped."""
    texts = [c if c is None or type(c) is str else msgspec.json.encode(c).decode() for c in cells]
    if max(map(len, filter(None, texts)), default=0) <= LINE_CHARACTERS:
        return texts
    kept = [text if text is None or len(text) <= LINE_CHARACTERS else None for text in texts]
    metrics.UNKEPT.inc(kept.count(None) - texts.count(None))
    return kept


def _listed(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:8]) + (", ..." if len(names) > 8 else "")
