"""`clickgate.logs.cells` for JSON values, in plain Python.

A Polars query costs more to plan than a request may take in all, so the rules are restated here, and a
property test holds the two equal. Each reader takes a whole column and first tries to prove it clean.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from clickgate.config.schema import Kind
from clickgate.logs.cells import BOOLEANS, MISSING
from clickgate.logs.limits import VALUES_PER_CELL

_MISSING = frozenset(MISSING)
_RESPELLED = _MISSING.union(BOOLEANS)
_FLOAT32_END = 2.0**128 - 2.0**103
# Unicode's White_Space, which is what Polars strips. Python's default also strips \x1c to \x1f.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_TOKEN = re.compile(f"[^{_SPACE}]+")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)

Column = list[Any]


class CellError(ValueError):
    """A value that its field cannot hold. `row` is its place in the column."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = row


def read(kind: Kind, cells: Column, separator: str) -> Column:
    """The cells' meanings: floats, strings, lists of strings or lists of pairs, and None for missing."""
    types = set(map(type, cells))
    if kind == "numeric":
        return cells if types == {float} and math.isfinite(sum(cells)) else _each(number, cells)
    if kind == "categorical":
        if types == {str} and _are_categories(cells):
            return cells
        if types == {int}:
            return list(map(str, cells))
        return _each(lambda cell: category(_joined(cell, separator)), cells)
    if kind == "multi":
        return _each(lambda cell: categories(cell, separator), cells)
    return _each(pairs, cells)


def text(cell: Any) -> str | None:
    if cell is None:
        return None
    if isinstance(cell, (list, dict)):
        raise CellError("expected a string, a number or null")
    if isinstance(cell, bool):
        return "true" if cell else "false"
    stripped = str(cell).strip(_SPACE)
    return None if stripped in _MISSING else stripped


def category(cell: Any) -> str | None:
    value = text(cell)
    if value is not None and value.endswith("0") and (whole := _WHOLE.fullmatch(value)):
        return whole[1]
    return value.lower() if value and value in BOOLEANS else value


def number(cell: Any) -> float | None:
    if not isinstance(cell, (int, float)):
        cell = text(cell)
        if cell is None:
            return None
        if not _NUMBER.fullmatch(cell):
            raise CellError(f"{cell[:40]!r} is not a number")
    try:
        value = float(cell)
    except OverflowError:
        return None
    return value if math.isfinite(value) else None


def categories(cell: Any, separator: str) -> list[str] | None:
    if not isinstance(cell, list):
        whole = text(cell)
        cell = [] if whole is None else whole.split(separator)
    return [value for value in map(category, _bounded(cell)) if value is not None] or None


def pairs(cell: Any) -> list[dict[str, Any]] | None:
    """Sparse features: `{"name": value}`, `"name:value name"`, or a list of such tokens or of pairs."""
    if isinstance(cell, dict):
        found = list(cell.items())
    elif isinstance(cell, list):
        found = [_pair(token) for token in _bounded(cell) if token is not None]
    elif (whole := text(cell)) is not None:
        found = list(map(_pair, _TOKEN.findall(whole)))
    else:
        return None
    read_pairs = ({"name": name, "value": number(value)} for name, value in _bounded(found))
    return [
        pair for pair in read_pairs if abs(pair["value"] or 0) < _FLOAT32_END and None not in pair.values()
    ]


def _pair(token: Any) -> tuple[str | None, Any]:
    if isinstance(token, dict) and "name" in token:
        name = token["name"]
        return name if isinstance(name, str) else text(name), token.get("value", 1)
    name, colon, value = (token if isinstance(token, str) else text(token) or "").rpartition(":")
    return (name, value) if colon else (value, 1)


def _are_categories(cells: list[str]) -> bool:
    # The only printable white space is the space, so these few scans in C stand for a loop over cells.
    joined = f"|{'|'.join(cells)}|"
    untouched = joined.isprintable() and "| " not in joined and " |" not in joined and ".0" not in joined
    return untouched and _RESPELLED.isdisjoint(cells)


def _joined(cell: Any, separator: str) -> Any:
    if not isinstance(cell, list):
        return cell
    return separator.join(
        value if isinstance(value, str) else text(value) or ""
        for value in _bounded(cell)
        if value is not None
    )


def _bounded(values: Column) -> Column:
    if len(values) > VALUES_PER_CELL:
        raise CellError(f"a cell holds at most {VALUES_PER_CELL:,} values")
    return values


def _each(reader: Callable[[Any], Any], cells: Column) -> Column:
    values: Column = []
    try:
        values.extend(map(reader, cells))
    except CellError as error:
        error.row = len(values)
        raise
    return values
