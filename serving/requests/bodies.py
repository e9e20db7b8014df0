"""What each route takes and gives, and the limits on it. BentoML describes the routes from these."""

import re
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from clickgate.config.serving import Serving
from clickgate.ingest.values.limits import COLUMNS
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.sizes import LONGEST_ID, SMALL_BODY_BYTES

MAX_CELL_DEPTH = 2
"""Enough for a list of name and value pairs."""

Row = Annotated[dict[str, Any], Meta(description="Cells by column name. `/` shows the served columns.")]
ImpressionId = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID + 24)] | int
"""A little longer than a row's own id may be, since `/rank` may append a candidate's index."""
Degraded = Annotated[
    bool, Meta(description="Features were lacking: the store failed, or they have all expired.")
]


class Predict(Struct, forbid_unknown_fields=True):
    rows: list[Row]


class Predictions(Struct):
    scores: list[float]
    impression_ids: list[str]
    version: str
    degraded: Degraded


class Rank(Struct, forbid_unknown_fields=True):
    candidates: list[Row]
    context: Annotated[dict[str, Any], Meta(description="Cells that all candidates share.")] = {}
    top_k: Annotated[int, Meta(ge=1, description="All candidates by default.")] | None = None
    multiply_by: (
        Annotated[str, Meta(description="A column, such as a bid, to order by times the score.")] | None
    ) = None


class Ranked(Struct):
    index: Annotated[int, Meta(description="The candidate's place in the request, from 0.")]
    score: float
    impression_id: str
    candidate: Row


class Ranking(Struct):
    candidates: Annotated[list[Ranked], Meta(description="Best first.")]
    version: str
    degraded: Degraded


class Feedback(Struct, forbid_unknown_fields=True):
    shown: list[ImpressionId] = []
    clicked: list[ImpressionId] = []
    time: (
        Annotated[
            datetime, Meta(tz=True, description="When it happened. A click without it counts as in time.")
        ]
        | None
    ) = None


class Stored(Struct):
    shown: int
    clicked: int


Body = TypeVar("Body", Predict, Rank, Feedback)


def table_of(body: Predict | Rank) -> tuple[str, list[Row], Row]:
    """What the request calls its rows, the rows, and the cells that they share."""
    return (
        ("candidates", body.candidates, body.context) if isinstance(body, Rank) else ("rows", body.rows, {})
    )


def too_many_values(settings: Serving) -> RequestError:
    problem = f"over the limit of {settings.max_values:,} values; send fewer rows at a time"
    return RequestError("body", problem, 413)


def parse(content: bytes | bytearray, kind: type[Body], settings: Serving) -> Body:
    # A value of two bytes takes a hundred once it is decoded, so they are counted before.
    brackets, max_rows = content.count(b"{") + content.count(b"["), settings.max_rows
    values = content.count(b",") + brackets if len(content) > settings.max_values else 0
    if values > settings.max_values:
        raise too_many_values(settings)
    try:
        body = msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError as error:
        raise _with_field(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError("body", str(error)) from None
    except RecursionError:
        raise RequestError("body", f"a cell may be nested at most {MAX_CELL_DEPTH} deep") from None
    lists = {name: value for name in kind.__struct_fields__ if isinstance(value := getattr(body, name), list)}
    for name, value in lists.items():
        if len(value) > max_rows:
            raise RequestError(name, f"{len(value):,} is over the limit of {max_rows:,}; send fewer", 413)
    if isinstance(body, Feedback):
        return body
    name, rows, context = table_of(body)
    if len(content) > SMALL_BODY_BYTES:
        _check_columns(name, rows, context)
    # Most bodies have no more brackets than their rows need, which proves every cell flat.
    if brackets > len(rows) + 3 and values + _check_depth(name, rows, context) > settings.max_values:
        raise too_many_values(settings)
    return body


def _with_field(message: str) -> RequestError:
    problem, _, path = message.partition(" - at `$")
    quoted = re.search(r"field `(.*)`", problem, re.DOTALL)
    field = path.strip(".`") or (quoted[1][:100] if quoted else "body")
    return RequestError(field, problem[:200])


def _check_columns(name: str, rows: list[Row], context: Row) -> None:
    names: set[str] = set()
    for row in (context, *rows):
        if len(row) <= COLUMNS:
            names.update(row)
        if max(len(row), len(names)) > COLUMNS:
            raise RequestError(name, f"over the limit of {COLUMNS:,} different columns", 413)


def _check_depth(name: str, rows: list[Row], context: Row) -> int:
    """Also counts the names inside cells."""
    names = 0
    for place, row in enumerate([*rows, context]):
        for column, cell in row.items():
            if type(cell) in (list, dict):
                if _deeper_than(cell, MAX_CELL_DEPTH):
                    where = f"{name}[{place}]" if place < len(rows) else "context"
                    raise RequestError(f"{where}.{column[:100]}", f"nested more than {MAX_CELL_DEPTH} deep")
                names += len(cell) if type(cell) is dict else 0
    return names


def _deeper_than(cell: list[Any] | dict[str, Any], levels: int) -> bool:
    inner = cell.values() if isinstance(cell, dict) else cell
    return not levels or any(_deeper_than(v, levels - 1) for v in inner if type(v) in (list, dict))
