"""Declares each route's request and reply, from which BentoML describes the routes, and parses requests."""

import re
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from clickgate.config.serving import Serving
from clickgate.ingestion.values.limits import COLUMNS
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.sizes import LONGEST_ID, SMALL_BODY_BYTES

MAX_CELL_DEPTH = 2
"""A cell may be nested this deep, which is enough for a list of name and value pairs."""

Row = Annotated[dict[str, Any], Meta(description="A row is an object that gives each column's raw value.")]
ImpressionId = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID + 24)] | int
"""It may be a little longer than a row's own id, since `/rank` may append a candidate's index."""
Version = Annotated[str, Meta(description="This version scored the request: the champion or the canary.")]
Degraded = Annotated[
    bool, Meta(description="It is true if features were missing, or an objective that `rank_by` needs.")
]


class Predict(Struct, forbid_unknown_fields=True):
    """The request of `/predict`."""

    rows: Annotated[list[Row], Meta(description="These rows are scored. An absent column counts as missing.")]


class Predictions(Struct, omit_defaults=True):
    """The reply of `/predict`."""

    scores: Annotated[list[float], Meta(description="Each row gets one score, in the order of the request.")]
    impression_ids: Annotated[list[str], Meta(description="`/feedback` names each row by its id here.")]
    version: Version
    degraded: Degraded
    objectives: Annotated[
        dict[str, list[float]],
        Meta(description="A model with several objectives gives each one's scores here."),
    ] = {}


class Rank(Struct, forbid_unknown_fields=True):
    """The request of `/rank`."""

    candidates: Annotated[list[Row], Meta(description="These rows are scored and put in order.")]
    context: Annotated[
        dict[str, Any], Meta(description="All candidates share these columns. A candidate's own value wins.")
    ] = {}
    top_k: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="So many candidates are returned, or else all.")
    ] = None
    multiply_by: Annotated[
        str | None, Meta(description="Candidates are ordered by this column, such as a bid, times `rank_by`.")
    ] = None


class Ranked(Struct):
    """One candidate in the reply of `/rank`."""

    index: Annotated[int, Meta(description="This is the candidate's place in the request, counted from 0.")]
    score: Annotated[
        float, Meta(description="This is the main objective's score, whatever orders the candidates.")
    ]
    impression_id: Annotated[str, Meta(description="`/feedback` names the candidate by this id.")]
    candidate: Annotated[dict[str, Any], Meta(description="This is the candidate as it was sent.")]
    value: Annotated[
        float, Meta(description="Candidates are ordered by this: `rank_by`, times `multiply_by`.")
    ]
    propensity: Annotated[
        float,
        Meta(description="This is its probability of coming first. It is 0 or 1 without `serving.explore`."),
    ]
    objectives: Annotated[
        dict[str, float] | UnsetType,
        Meta(description="A model with several objectives gives each one's score here."),
    ] = UNSET


class Ranking(Struct):
    """The reply of `/rank`."""

    candidates: Annotated[
        list[Ranked], Meta(description="The best candidate comes first, unless the request explores.")
    ]
    version: Version
    degraded: Degraded


class Feedback(Struct, forbid_unknown_fields=True):
    """The request of `/feedback`."""

    shown: Annotated[list[ImpressionId], Meta(description="These impressions were shown.")] = []
    clicked: Annotated[list[ImpressionId], Meta(description="These impressions were clicked.")] = []
    positions: Annotated[
        dict[str, int | str] | list[int | str],
        Meta(description="Where impressions were shown: by id, or as a list in the order of `shown`."),
    ] = {}
    events: Annotated[
        dict[str, list[ImpressionId] | dict[str, float]],
        Meta(description="By further objective: the ids that had it, or a regression's number by id."),
    ] = {}
    time: Annotated[
        Annotated[datetime, Meta(tz=True)] | None,
        Meta(
            description="This says when, with a time zone. A click without a time is never counted as late."
        ),
    ] = None


class Stored(Struct, omit_defaults=True):
    """The reply of `/feedback`."""

    shown: Annotated[int, Meta(description="So many impressions were stored as shown.")]
    clicked: Annotated[int, Meta(description="So many impressions were stored as clicked.")]
    events: Annotated[dict[str, int], Meta(description="So many events of each objective were stored.")] = {}


Body = TypeVar("Body", Predict, Rank, Feedback)


def table_of(body: Predict | Rank) -> tuple[str, list[Row], Row]:
    """Return the name of the request's list of rows, those rows, and the cells that they share."""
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
    named: dict[str, Any] = {f"events.{name[:100]}": ids for name, ids in getattr(body, "events", {}).items()}
    named["positions"] = getattr(body, "positions", ())
    for name, value in (lists | named).items():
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
    """Turn msgspec's message into an error that names the field at fault."""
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
    """Refuse a cell that is nested too deep. Return how many keys the objects inside cells have."""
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
