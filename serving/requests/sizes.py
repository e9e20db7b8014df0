"""What a request's cells take in memory, and how to work through them a part at a time.

A request holds its context once, while a frame holds it once for each candidate. So a step that makes a frame
takes the rows in parts, and one that keeps something for each row refuses to keep too much.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from clickgate.config.schema import Field, Kind
from clickgate.config.serving import Serving
from clickgate.ingestion.values.json_cells import Column
from clickgate.serving.requests.errors import RequestError

SMALL_BODY_BYTES = 256 << 10
"""A body up to this size cannot reach the limits that are costly to check."""
LONGEST_CELL_BYTES = 2 << 20
"""The limit on one cell's JSON. It is twice what a whole line of a log may hold."""
LONGEST_ID = 1_000
MOST_COPIED_BYTES = 512 << 20
"""The limit on a request's copies of its context, one for each candidate. It bounds time, not memory."""
VALUE_BYTES = 16
"""About what a value takes in a frame, or once it is hashed, besides its text."""
PART_ROWS = 1_024
"""At most so many rows are derived or scored at a time, since each may take far more than its cells."""
_MOST_COMPUTED_BYTES = 16 << 20


def size_of(kind: Kind, cells: Column) -> int:
    """Estimate the bytes that these cells take in a frame."""
    present: Iterable[Any] = filter(None, cells)
    if kind == "categorical":
        return VALUE_BYTES * len(cells) + sum(map(len, present))
    if kind == "numeric":
        return 8 * len(cells)
    if kind == "vector":
        return VALUE_BYTES * (len(cells) + sum(map(len, present)))
    values = [*chain.from_iterable(present)]
    texts = values if kind == "multi" else map(itemgetter("name"), values)
    return VALUE_BYTES * (len(cells) + len(values)) + sum(map(len, filter(None, texts)))


def shared_size(columns: dict[str, Column], fields: Iterable[Field]) -> int:
    """Estimate the bytes that one row takes for the cells that all rows share, numbers aside."""
    size = 0
    for name, kind in fields:
        if kind != "numeric" and len(cells := columns[name]) == 1 and (cell := cells[0]):
            size += VALUE_BYTES + len(cell) if kind == "categorical" else size_of(kind, cells)
    return size


def row_sizes(columns: dict[str, Column], fields: Sequence[Field], rows: int) -> list[int]:
    """Estimate the bytes that each row takes in `fields`. A cell that rows share is measured once."""
    sizes = [0] * rows
    for name, kind in fields:
        cells = columns[name]
        by_identity = {key: size_of(kind, [cell]) for key, cell in distinct(cells).items()}
        own = map(by_identity.__getitem__, map(id, cells if len(cells) == rows else cells * rows))
        sizes = [*map(int.__add__, sizes, own)]
    return sizes


def distinct(cells: Column) -> dict[int, Any]:
    """Return the cells by their `id`. Rows that share a cell hold the very same object."""
    return dict(zip(map(id, cells), cells, strict=True))


def parts(sizes: Sequence[int], most_bytes: int) -> Iterator[slice]:
    """Divide the rows into runs that each take at most `most_bytes`, or are a single row."""
    first = taken = 0
    for place, size in enumerate(sizes):
        if taken and taken + size > most_bytes:
            yield slice(first, place)
            first, taken = place, 0
        taken += size
    yield slice(first, len(sizes))


def require_few_copies(which: str, size: int) -> None:
    if size > MOST_COPIED_BYTES:
        problem = f"its cells that {which} would take over {MOST_COPIED_BYTES:,} bytes as copies"
        raise RequestError("context", f"{problem}; send fewer candidates at a time", 413)


def require_room(what: str, size: int, settings: Serving) -> None:
    """Refuse a request if what is computed for its rows would be larger than a body may be."""
    if size > (limit := max(_MOST_COMPUTED_BYTES, settings.max_body_bytes)):
        problem = f"{what} would take over {limit:,} bytes; send fewer rows or shorter cells"
        raise RequestError("body", problem, 413)
