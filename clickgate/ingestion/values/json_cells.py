"""Reads columns of JSON values, as requests hold them, by the rules of `cells`, `numbers` and `times`.

A Polars query costs more to plan than a request may take in all. So each reader here first tries to prove
that the rules have nothing to do, and hands them the column only if it cannot.
"""

import math
import re
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain, islice
from typing import Any

import polars as pl

from clickgate.config.schema import Kind
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.values import cells, numbers, times
from clickgate.ingestion.values.chunks import LINE, TEXT
from clickgate.ingestion.values.limits import VALUES_PER_CELL

_MISSING = frozenset(cells.MISSING)
_FLOAT32_END = 2.0**128 - 2.0**103
_ZERO_FRACTION = re.compile(r"\.0+\|")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII)
_EPOCH = re.compile(r"[1-3]\d{9}(\d{3}){0,3}", re.ASCII)
_ZONED = re.compile(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-][01]\d:?[0-5]\d)", re.ASCII)

Column = list[Any]


class CellError(ValueError):
    """A value that its field cannot hold. `row` is its place in the column."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = row


def read(
    kind: Kind,
    given: Column,
    separator: str = ",",
    decimal: str | None = None,
    missing: Sequence[str] = cells.MISSING,
    brackets: bool = True,
) -> Column:
    """The cells' meanings: floats, strings, lists of either or of pairs, and None for missing."""
    if len(given) == 1 and _is_plain(kind, given[0], missing):
        return given
    types = set(map(type, given))
    if kind == "numeric":
        return given if types == {float} and math.isfinite(sum(given)) else _numbers(given, decimal)
    if kind == "vector":
        return _each(_vector, given)
    if kind != "categorical":
        return _lists(given, separator, missing, brackets) if kind == "multi" else _each(_pairs, given)
    if types == {int}:
        return list(map(str, given))
    texts = given if types == {str} else _each(lambda cell: _spelled(cell, separator), given)
    if decimal == "," and any("," in cell for cell in given if type(cell) is str):
        texts = _by_rule(numbers.with_point, texts)
    return _categories(texts, missing)


def read_times(given: Column, source: Source) -> list[datetime | None]:
    texts = read("categorical", given)
    found = [None if source.time_format or text is None else _usual_time(text) for text in texts]
    if found.count(None) > texts.count(None):
        found = times.parse(pl.Series(texts, dtype=pl.String), source).to_list()
    for row, (text, time) in enumerate(zip(texts, found, strict=True)):
        if text is not None and time is None:
            spelling = source.time_format or "ISO 8601, or seconds or milliseconds since 1970"
            raise CellError(f"{text[:40]!r} is not a time; write {spelling}", row)
    return found


def _is_plain(kind: Kind, cell: Any, missing: Sequence[str]) -> bool:
    """True if the cell surely needs no cleaning, as most cells of a request's context do not."""
    if kind == "categorical":
        return type(cell) is str and cell.isalnum() and cell not in _respelled(missing)
    return kind == "numeric" and (cell is None or (type(cell) is float and math.isfinite(cell)))


def _usual_time(text: str) -> datetime | None:
    if _EPOCH.fullmatch(text):
        return times.EARLIEST + timedelta(microseconds=int(text.ljust(16, "0")[:16]))
    try:
        return datetime.fromisoformat(text).astimezone(UTC) if _ZONED.fullmatch(text) else None
    except ValueError:
        return None


def _spelled(cell: Any, separator: str | None = None) -> str:
    """The value as a file would hold it. A list needs a `separator`."""
    if isinstance(cell, list) and separator:
        return separator.join(_spelled(value) for value in _bounded(cell) if value is not None)
    if isinstance(cell, (list, dict)):
        raise CellError("expected a string, a number or null")
    return cell if isinstance(cell, str) else "" if cell is None else str(cell).lower().removesuffix(".0")


def _are_bare(texts: list[str]) -> bool:
    """True if surely no text has padding or ends in .0. The only printable white space is the space."""
    joined = f"|{'|'.join(texts)}|"
    return joined.isprintable() and not ("| " in joined or " |" in joined or _ZERO_FRACTION.search(joined))


@cache
def _respelled(missing: Sequence[str]) -> frozenset[str]:
    return frozenset(("", *missing, *cells.BOOLEANS))


def _categories(texts: list[str], missing: Sequence[str]) -> Column:
    respelled = _respelled(missing).intersection(texts)
    if respelled.isdisjoint(cells.BOOLEANS) and _are_bare(texts):
        return [None if text in respelled else text for text in texts] if respelled else texts
    return _by_rule(lambda cell: cells.category(cell, missing), texts)


def _numbers(given: Column, mark: str | None) -> Column:
    values = _each(_plain_number, given)
    if str in map(type, values) or (mark == "," and any("." in cell for cell in given if type(cell) is str)):
        texts = pl.Series("cell", [cell if type(cell) is str else None for cell in given], pl.String)
        pairs = zip(given, _parsed(texts, mark), strict=True)
        return [_plain_number(number if type(cell) is str else cell) for cell, number in pairs]
    return values


def _plain_number(cell: Any) -> float | str | None:
    """The cell as a float or None. A text that is not plainly a number is given back as it is."""
    if type(cell) not in (int, float, bool):
        if cell is None or (text := _spelled(cell)) in _MISSING:
            return None
        if not _PLAIN_NUMBER.fullmatch(text):
            return text
        cell = float(text)
    return float(cell) if abs(cell) <= sys.float_info.max else None


def _parsed(texts: pl.Series, mark: str | None) -> Column:
    chunk = texts.to_frame().with_row_index(LINE).with_columns(pl.lit("").alias(TEXT))
    try:
        values, wrong = numbers.parse(texts, mark or numbers.decimal_mark(chunk, [texts.name]) or ".")
    except InputError:
        problem = "its comma may be a decimal mark or group thousands; send a number or set source.decimal"
        raise CellError(problem, texts.str.contains(",").arg_true()[0]) from None
    for row in wrong.arg_true().head(1):
        raise CellError(f"{texts[row][:40]!r} is not a number", row)
    return values.to_list()


def _lists(given: Column, separator: str, missing: Sequence[str], brackets: bool) -> Column:
    texts = _each(lambda cell: "" if isinstance(cell, list) else _spelled(cell), given)
    if _are_bare(texts) and not any(text.startswith(("[", "{")) for text in texts):
        split: Column = [None if not text or text in missing else text.split(separator) for text in texts]
    else:
        split = _by_rule(lambda cell: cells.split(cell, separator, missing, brackets), texts)
    lists = [
        cell if isinstance(cell, list) else parts or [] for cell, parts in zip(given, split, strict=True)
    ]
    lists = _each(lambda values: list(map(_spelled, _bounded(values))), lists)
    values = iter(_categories(list(chain.from_iterable(lists)), missing))
    return [list(filter(None, islice(values, len(cell)))) or None for cell in lists]


def _vector(cell: Any) -> Column | None:
    if isinstance(cell, list) and set(map(type, cell)) <= {float, int}:
        if all(abs(value) < _FLOAT32_END for value in _bounded(cell)):
            return list(map(float, cell)) or None
    elif cell is None:
        return None
    text = (
        ",".join(_spelled(one) or "?" for one in _bounded(cell)) if isinstance(cell, list) else _spelled(cell)
    )
    values = _by_rule(lambda cell: cells.components(cell, pl.String()), [text])[0]
    if values and None in _bounded(values):
        raise CellError("expected a list of finite numbers")
    return values or None


def _pairs(cell: Any) -> Column | None:
    """Sparse features: `{"name": value}`, `"name:value name"`, or a list of such tokens or of pairs."""
    if not isinstance(cell, (list, dict)):
        text = _spelled(cell)
        cell = text.split() if text.isprintable() else _by_rule(cells.tokens, [text])[0]
        if cell is None or text.strip(" ") in _MISSING:
            return None
    found = list(cell.items()) if isinstance(cell, dict) else [_pair(one) for one in cell if one is not None]
    values = read("numeric", [value for _, value in _bounded(found)])
    return [
        {"name": name, "value": value}
        for (name, _), value in zip(found, values, strict=True)
        if name is not None and value is not None and abs(value) < _FLOAT32_END
    ]


def _pair(token: Any) -> tuple[str | None, Any]:
    if isinstance(token, dict) and "name" in token:
        return None if token["name"] is None else _spelled(token["name"]), token.get("value", 1.0)
    name, colon, value = _spelled(token).rpartition(":")
    return (name, value) if colon else (value, 1.0)


def _by_rule(rule: Callable[[pl.Expr], pl.Expr], texts: list[str]) -> Column:
    return pl.Series("cell", texts, pl.String).to_frame().select(rule(pl.first())).to_series().to_list()


def _bounded(values: Column) -> Column:
    if len(values) > VALUES_PER_CELL:
        raise CellError(f"a cell holds at most {VALUES_PER_CELL:,} values")
    return values


def _each(reader: Callable[[Any], Any], given: Column) -> Column:
    values: Column = []
    try:
        values.extend(map(reader, given))
    except CellError as error:
        error.row = len(values)
        raise
    return values
