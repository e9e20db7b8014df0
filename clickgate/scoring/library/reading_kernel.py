"""Reads a caller's raw values into cells. The members of lists go into an arena, which is only added to.

An arena is the address of two words: where its free room begins, and where it ends. The first passes the
second when something did not fit.
"""

import math
from typing import Any

import numpy as np

from clickgate.ingestion.values.cells import BOOLEANS
from clickgate.ingestion.values.cells_kernel import (
    amount,
    byte,
    category,
    find,
    is_digit,
    plain_number,
    same_bytes,
    space_bytes,
    stripped,
    whole_number_bytes,
    write_digits,
)
from clickgate.ingestion.values.numerals import DASHES
from clickgate.runtime.native import flat, libc
from clickgate.runtime.native.flat import CELL_BYTES, MISSING, Cell
from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import float_bits, read, write
from clickgate.scoring.library.layout_kernel import CATEGORIES, CATEGORY, NUMBER, PAIRS, VECTOR, bundle_at

UNREADABLE = -3
"""The length of a cell that is missing because its value could not be read."""
_POINT, _COMMA, _COLON, _SLASH, _BACKSLASH, _QUOTE, _APOSTROPHE, _BAR, _SEMICOLON = b".,:/\\\"'|;"
_SQUARE, _CURLY, _ROUND = (tuple(pair) for pair in (b"[]", b"{}", b"()"))
_IN_NUMBERS = tuple(b".eE+-")
_NAME_BYTES, _DASHES, _BOOLEANS = 16, len(DASHES), len(BOOLEANS)


@inline
def take(arena: int, size: int) -> int:
    """The address of so many free bytes, or 0."""
    start = read(arena, 0, np.int64)
    write(arena, 0, start + size)
    return 0 if is_overflown(arena) else start


@inline
def is_overflown(arena: int) -> bool:
    return read(arena, 0, np.int64) > read(arena, 1, np.int64)


@inline
def _append(arena: int, cell: Cell) -> None:
    address = take(arena, CELL_BYTES) if cell[1] >= 0 else 0
    if address:
        flat.put(address, cell)


@inline
def _listed(arena: int, first: int, base: int, member_bytes: int) -> Cell:
    """The cell of the members that have been appended since `first`."""
    count = 0 if is_overflown(arena) else (read(arena, 0, np.int64) - first) // member_bytes
    return first - base, count if count else MISSING


@inline
def number_cell(number: float) -> Cell:
    return float_bits(number), 0 if math.isfinite(number) else MISSING


@inline
def _number(root: int, address: int, length: int) -> Cell:
    bundle = bundle_at(root)
    address, length = stripped(address, length)
    mark = bundle.decimal_mark if bundle.decimal_mark else _POINT
    number = plain_number(address, length, mark)
    if math.isnan(number):
        if length == 0 or find(bundle.blanks, address, length) >= 0:
            return 0, MISSING
        number = amount(address, length, mark, bundle.decimal_mark != 0)
    return (0, UNREADABLE) if math.isnan(number) else number_cell(number)


@outline
def _with_point(arena: int, address: int, length: int) -> tuple[int, int]:
    """As `numbers.with_point`."""
    address, length = stripped(address, length)
    whole = whole_number_bytes(address, length) if length else 0
    rest, count = address + whole + 1, length - whole - 1
    is_number = whole and count > 0 and byte(rest - 1) == _COMMA and is_digit(byte(rest))
    copy = take(arena, length) if is_number and whole_number_bytes(rest, count) == count else 0
    if copy:
        libc.memcpy(copy, address, length)
        write(copy, whole, np.uint8(_POINT))
        return copy, length
    return address, length


@inline
def _next_of(place: int, end: int, wanted: int) -> int:
    while place < end and byte(place) != wanted:
        place += 1
    return place


@inline
def _is_bar(code: int) -> bool:
    return code in (_BAR, _SEMICOLON)


@inline
def _token(place: int, end: int, ends_at_bars: bool) -> tuple[int, int]:
    """Where the next run without white space begins and ends."""
    first = place
    while place < end:
        gap = space_bytes(place, end - place, False)
        gap += ends_at_bars and _is_bar(byte(place))
        if gap and place > first:
            break
        first, place = (place + gap, place + gap) if gap else (first, place + 1)
    return first, place


@inline
def _is_bracketed(address: int, length: int) -> bool:
    """As `cells.BRACKETED`, but for a JSON object."""
    ends, has_inner = (byte(address), byte(address + length - 1)), False
    if length < 2 or (ends != _SQUARE and ends != _CURLY):
        return False
    for place in range(address + 1, address + length - 1):
        has_inner |= byte(place) in ends
        if byte(place) == _QUOTE and byte(place + 1) == _COLON:
            return False
    quotes = _QUOTE, _APOSTROPHE
    is_quoted = ends == _SQUARE and byte(address + 1) in quotes and byte(address + length - 2) in quotes
    return is_quoted or not has_inner


@inline
def _append_bracketed(root: int, base: int, arena: int, place: int, end: int) -> None:
    respelled, are_numbers = bundle_at(root).respelled, True
    for one in range(place, end):
        are_numbers &= is_digit(byte(one)) or byte(one) in _IN_NUMBERS or space_bytes(one, 1, False) > 0
    while place < end:
        first, last = _token(place, end, False)
        place = last
        if first < end and not are_numbers:
            is_quoted = byte(first) == _QUOTE or byte(first) == _APOSTROPHE
            last = _next_of(first + 1, end, byte(first)) if is_quoted else end
            first, last = (first + 1, last) if last < end else (first, _next_of(first, end, _COMMA))
            place = last + 1
        _append(arena, category(first, last - first, respelled, base))


@inline
def _categories(root: int, base: int, arena: int, given: Any, address: int, length: int) -> Cell:
    bundle, first, end = bundle_at(root), read(arena, 0, np.int64), address + length
    if 0 <= find(bundle.respelled, address, length) < len(bundle.respelled.lengths) - _BOOLEANS:
        return 0, MISSING
    if bundle.reads_brackets and _is_bracketed(address, length):
        if _next_of(address, end, _BACKSLASH) < end:
            return 0, UNREADABLE
        _append_bracketed(root, base, arena, address + 1, end - 1)
        return _listed(arena, first, base, CELL_BYTES)
    place, size = address, given.separator_bytes
    while place + size <= end:
        if same_bytes(place, base + given.separator, size):
            _append(arena, category(address, place - address, bundle.respelled, base))
            address = place = place + size
        else:
            place += 1
    _append(arena, category(address, end - address, bundle.respelled, base))
    return _listed(arena, first, base, CELL_BYTES)


@inline
def _is_bracket(code: int) -> bool:
    return code in _SQUARE or code in _CURLY or code in _ROUND


@inline
def _vector(base: int, arena: int, place: int, end: int) -> Cell:
    while place < end and _is_bracket(byte(place)):
        place += 1
    while place < end and _is_bracket(byte(end - 1)):
        end -= 1
    start, has_commas = read(arena, 0, np.int64), _next_of(place, end, _COMMA) < end
    place, length = stripped(place, end - place)
    end = place + length
    if length and not has_commas and (_is_bar(byte(place)) or _is_bar(byte(end - 1))):
        return 0, UNREADABLE
    while place < end + has_commas:
        first, last = (place, _next_of(place, end, _COMMA)) if has_commas else _token(place, end, True)
        place = last + has_commas
        if has_commas or last > first:
            address, length = stripped(first, last - first)
            number = np.float32(plain_number(address, length, _POINT))
            if not math.isfinite(number):
                return 0, UNREADABLE
            _append(arena, number_cell(np.float64(number)))
    return _listed(arena, start, base, CELL_BYTES)


@inline
def _as_pairs(base: int, arena: int, vector: Cell) -> Cell:
    """As `hashing.as_pairs`."""
    numbers, count, squares = base + vector[0], vector[1], 0.0
    names = take(arena, max(count, 0) * _NAME_BYTES)
    if count < 0 or not names:
        return 0, min(count, MISSING)
    first = read(arena, 0, np.int64)
    for place in range(count):
        squares += read(numbers, 2 * place, np.float64) ** 2
    for place in range(count):
        name = names + place * _NAME_BYTES
        slash = write_digits(name, place)
        write(slash, 0, np.uint8(_SLASH))
        _append(arena, flat.text_cell(name, write_digits(slash + 1, count) - name, base))
        _append(
            arena, number_cell(read(numbers, 2 * place, np.float64) / math.sqrt(squares) if squares else 0.0)
        )
    return _listed(arena, first, base, 2 * CELL_BYTES)


@inline
def _pairs(base: int, arena: int, place: int, end: int) -> Cell:
    start = read(arena, 0, np.int64)
    while place < end:
        first, place = _token(place, end, False)
        colon = place - 1
        while colon >= first and byte(colon) != _COLON:
            colon -= 1
        number = plain_number(colon + 1, place - colon - 1, _POINT) if colon >= first else 1.0
        if math.isfinite(number):
            _append(arena, flat.text_cell(first, (colon if colon >= first else place) - first, base))
            _append(arena, number_cell(number))
    return _listed(arena, start, base, 2 * CELL_BYTES)


@outline
def _list(root: int, base: int, arena: int, index: int, address: int, length: int) -> Cell:
    bundle = bundle_at(root)
    given = bundle.inputs[index]
    address, length = stripped(address, length)
    if length and given.kind == CATEGORIES:
        return _categories(root, base, arena, given, address, length)
    if length == 0 or 0 <= find(bundle.blanks, address, length) < len(bundle.blanks.lengths) - _DASHES:
        return 0, MISSING
    if given.kind == PAIRS:
        return _pairs(base, arena, address, address + length)
    vector = _vector(base, arena, address, address + length)
    return vector if given.kind == VECTOR else _as_pairs(base, arena, vector)


@outline
def read_column(
    root: int, base: int, arena: int, index: int, column: int, first: int, count: int, cells: int
) -> int:
    """Read `count` values from `first` on of a `clickgate_column` into `cells`, as the input at `index`.

    Returns how many of them were unreadable.
    """
    bundle, texts, numbers = bundle_at(root), read(column, 0, np.int64), read(column, 1, np.int64)
    kind, unreadable = bundle.inputs[index].kind, 0
    for row in range(count):
        if numbers:
            cell = number_cell(read(numbers, first + row, np.float64))
            cell = cell if kind == NUMBER or cell[1] < 0 else (0, UNREADABLE)
        else:
            address, length = flat.get(texts + (first + row) * CELL_BYTES)
            length = length if address and length > 0 else 0
            if kind == CATEGORY:
                if bundle.decimal_mark == _COMMA:
                    address, length = _with_point(arena, address, length)
                cell = category(address, length, bundle.respelled, base)
            elif kind == NUMBER:
                cell = _number(root, address, length)
            else:
                cell = _list(root, base, arena, index, address, length)
        flat.put(cells + row * CELL_BYTES, cell)
        unreadable += cell[1] == UNREADABLE
    return unreadable
