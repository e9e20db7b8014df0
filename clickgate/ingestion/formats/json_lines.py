"""Reads JSON Lines. Numbers stay text until their column gives them a type, so a long id stays exact."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.values import cells, limits
from clickgate.ingestion.values.chunks import (
    LINE,
    NO_LINE_BREAKS,
    REASON,
    TEXT,
    Chunk,
    Request,
    column_names,
    spark_pairs,
)

_CHUNK_CELLS = 500_000
"""A chunk is bounded in cells, because each of its rows gets a cell for every key that any row has had."""
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)

Row = dict[str, str | list[str | None] | None]


def read(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    keys: dict[str, None] = {}
    for block in blocks:
        lines = block.filter(pl.col(TEXT).str.contains(r"\S"))
        while lines.height:
            rows, reasons = [], []
            for text, reason in lines.select(TEXT, REASON).iter_rows():
                try:
                    if reason is None:
                        rows.append(_row(text, request))
                        keys.update(dict.fromkeys(rows[-1]))
                except (ValueError, RecursionError) as error:
                    reason = f"is not one JSON object of cells ({error})"
                reasons.append(reason)
                if len(keys) > limits.COLUMNS:
                    raise InputError(f"its objects have more keys than the limit of {limits.COLUMNS:,}")
                if len(rows) * len(keys) > _CHUNK_CELLS:
                    break
            good, broken, _ = Chunk.of(lines[: len(reasons)], pl.Series(reasons, dtype=pl.String))
            names = zip(keys, column_names(list(keys), request.names), strict=True)
            columns = [_column(name, [row.get(key) for row in rows]) for key, name in names]
            yield Chunk(good.select(LINE, TEXT).hstack(columns), broken)
            lines = lines[len(reasons) :]


def _row(text: str, request: Request) -> Row:
    found, end = _DECODER.raw_decode(text := text.strip())
    if rest := text[end:].lstrip():
        raise ValueError(NO_LINE_BREAKS if rest.startswith("{") else f"{rest[:20]!r} follows it")
    if not isinstance(found, dict):
        raise ValueError("it is another JSON value")
    row: Row = {}
    _flatten(found, "", row, request)
    if "\\ud" in text or "\\uD" in text:
        json.dumps(row, ensure_ascii=False).encode()  # Raises for half a surrogate pair, which is no text.
    return row


def _flatten(found: dict[str, Any], prefix: str, row: Row, request: Request) -> None:
    """{"user": {"id": 7}} gives the column user.id, unless `user` is itself a (sparse) column."""
    for key, value in found.items():
        name = prefix + key
        if value is None or type(value) is str:
            row[name] = value
        elif isinstance(value, list):
            row[name] = [_scalar(item) for item in value]
        elif not isinstance(value, dict):
            row[name] = _scalar(value)
        elif (pairs := spark_pairs(value)) is not value:
            row[name] = pairs
        elif name in request.sparse:
            row[name] = [f"{feature}:{amount}" for feature, amount in value.items()]
        elif name in request.names:
            raise ValueError(f"{name} holds an object")
        else:
            _flatten(value, f"{name}.", row, request)


def _scalar(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _column(name: str, values: list[Any]) -> pl.Series:
    if list not in set(map(type, values)):
        return pl.Series(name, values, pl.String)
    return pl.Series(name, [[one] if isinstance(one, str) else one for one in values], cells.TYPES["multi"])
