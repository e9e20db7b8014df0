"""The rules of `cells` for one number or category at a time, where Polars cannot run or would be slow.

A text is an address and a length. `tests/scoring/library` holds these rules to those of `cells`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native import arrow, flat, libc
from clickgate.runtime.native.jit import inline, kernel, outline
from clickgate.runtime.native.memory import address_of, at, on_stack, read, write

_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_ZERO, _POINT, _COMMA, _PLUS, _MINUS, _PERCENT, _DOLLAR, _SPACE = b"0.,+-%$ "
_EURO, _POUND, _YEN = (int.from_bytes(sign.encode(), "big") for sign in "€£¥")
_POWERS = np.array([float(10**power) for power in range(23)])
_EXACT_DIGITS, _LONGEST_NUMBER, _NUMBER_ROOM = 15, 400, 432


class Words(NamedTuple):
    """A few texts that have a meaning of their own."""

    texts: NDArray[np.uint8]
    """[words, bytes]"""
    lengths: NDArray[np.int64]
    first_bytes: NDArray[np.bool_]
    """For each byte, whether a word begins with it."""


def words(listed: Sequence[str]) -> Words:
    encoded = [word.encode() for word in listed]
    longest = max(map(len, encoded))
    texts = np.array([list(word.ljust(longest)) for word in encoded], np.uint8)
    return Words(texts, np.array([*map(len, encoded)]), np.isin(np.arange(256), texts[:, 0]))


@inline
def byte(address: int) -> int:
    return np.int64(read(address, 0, np.uint8))  # type: ignore[return-value]


@inline
def is_digit(code: int) -> bool:
    return _ZERO <= code <= _ZERO + 9


@inline
def same_bytes(first: int, second: int, length: int) -> bool:
    place = 0
    while place < length and byte(first + place) == byte(second + place):
        place += 1
    return place == length


@inline
def find(known: Words, address: int, length: int) -> int:
    """The place among the words of a text that is not empty, or -1."""
    if known.first_bytes[byte(address)]:
        for word in range(len(known.lengths)):
            own = address_of(known.texts) + word * known.texts.shape[1]
            if at(known.lengths, word) == length and same_bytes(own, address, length):
                return word
    return -1


@inline
def _bytes_of(address: int, count: int) -> int:
    """Up to three bytes as one number, the first highest."""
    code = 0
    for place in range(count):
        code = code << 8 | byte(address + place)
    return code


@outline
def _is_wide_space(address: int, count: int) -> bool:
    """Whether two or three bytes are one of Unicode's spaces."""
    code = _bytes_of(address, count)
    if count == 2:
        return code == 0xC285 or code == 0xC2A0
    return 0xE28080 <= code <= 0xE2808A or code in (
        0xE19A80,
        0xE280A8,
        0xE280A9,
        0xE280AF,
        0xE2819F,
        0xE38080,
    )


@inline
def space_bytes(address: int, length: int, from_the_end: bool) -> int:
    """The length of the white space character that a text begins or ends with, or 0."""
    code = byte(address + (length - 1) * from_the_end) if length else _ZERO
    if code < 0x80:
        return np.int64(code == _SPACE or 9 <= code <= 13)  # type: ignore[return-value]
    for count in range(2, min(length, 3) + 1):
        if _is_wide_space(address + (length - count) * from_the_end, count):
            return count
    return 0


@inline
def stripped(address: int, length: int) -> tuple[int, int]:
    while True:
        before, after = space_bytes(address, length, False), space_bytes(address, length, True)
        if not before + after:
            return address, length
        address, length = address + before, length - (before if before else after)


@inline
def whole_number_bytes(address: int, length: int) -> int:
    """The length of the digits that a text begins with and of a minus before them, or 0 without a digit."""
    first = place = np.int64(byte(address) == _MINUS)
    while place < length and is_digit(byte(address + place)):
        place += 1
    return place if place > first else 0  # type: ignore[return-value]


@outline
def _without_zero_fraction(address: int, length: int) -> int:
    point = length - 1
    while point > 0 and byte(address + point) == _ZERO:
        point -= 1
    is_whole = point > 0 and byte(address + point) == _POINT and whole_number_bytes(address, point) == point
    return point if is_whole else length


@inline
def category(address: int, length: int, respelled: Words, base: int) -> flat.Cell:
    """As `cells.category`. `respelled` are the words for a missing value, and then `cells.BOOLEANS`."""
    address, length = stripped(address, length)
    if length == 0:
        return 0, flat.MISSING
    word = find(respelled, address, length)
    if word >= 0:
        boolean = word - (len(respelled.lengths) - 4)
        return (0, flat.MISSING) if boolean < 0 else (_TRUE, 4) if boolean < 2 else (_FALSE, 5)
    if byte(address + length - 1) == _ZERO:
        length = _without_zero_fraction(address, length)
    return flat.text_cell(address, length, base)


@inline
def write_digits(address: int, whole: int) -> int:
    """Spell a number that is not negative, and return where its text ends."""
    end, rest = address + 1, whole
    while rest >= 10:
        end, rest = end + 1, rest // 10
    for place in range(end - address):
        write(end - 1 - place, 0, np.uint8(_ZERO + whole % 10))
        whole //= 10
    return end


@outline
def _rounded(address: int, end: int, exponent: int) -> float:
    """The digits between two addresses, times a power of ten. Without a point, the locale does not matter."""
    first = spelled = address_of(on_stack(_NUMBER_ROOM, np.uint8))
    for place in range(address, end):
        write(spelled, 0, np.uint8(byte(place)))
        spelled += is_digit(byte(place))
    write(spelled, 0, np.uint16(ord("e") | (_MINUS if exponent < 0 else _PLUS) << 8))
    write(write_digits(spelled + 2, abs(exponent)), 0, np.uint8(0))
    return libc.strtod(first, 0)


@inline
def _exponent(place: int, end: int) -> tuple[int, bool]:
    """The power of ten that the rest of a number gives, and whether that rest is an exponent or empty."""
    if place == end or byte(place) | 0x20 != ord("e") or place + 1 == end:
        return 0, place == end
    sign, power = byte(place + 1), 0
    first = place = place + 1 + (sign in (_PLUS, _MINUS))
    while place < end and is_digit(byte(place)):
        power, place = min(10 * power + byte(place) - _ZERO, 10_000), place + 1
    return -power if sign == _MINUS else power, first < place == end


@inline
def _value(first: int, whole_end: int, end: int, mark: int, power: int) -> float:
    """The number whose text runs from `first` to `end`, and whose whole part ends at `whole_end`."""
    place, mantissa, digits = whole_end, 0, 0
    if place < end and byte(place) == mark:
        place += 1
        while place < end and is_digit(byte(place)):
            place, power = place + 1, power - 1
    exponent, is_valid = _exponent(place, end)
    for one in range(first, place):
        if is_digit(byte(one)):
            mantissa, digits = 10 * mantissa + byte(one) - _ZERO, digits + 1
    if not (is_valid and digits and end - first <= _LONGEST_NUMBER):
        return math.nan
    power += exponent
    if digits > _EXACT_DIGITS or abs(power) >= len(_POWERS):
        return _rounded(first, place, power)
    return mantissa * _POWERS[power] if power >= 0 else mantissa / _POWERS[-power]


@inline
def _after_digits(place: int, end: int) -> int:
    while place < end and is_digit(byte(place)):
        place += 1
    return place


@inline
def plain_number(address: int, length: int, mark: int) -> float:
    """The number that a text such as -1.5e3 spells, or NaN. `mark` is its decimal mark."""
    sign, end = byte(address) if length else 0, address + length
    first = address + (sign in (_PLUS, _MINUS))
    value = _value(first, _after_digits(first, end), end, mark, 0)
    return -value if sign == _MINUS else value


@inline
def _unit_bytes(address: int, length: int, from_the_end: bool) -> int:
    for count in range(1, min(length, 3) + 1):
        code = _bytes_of(address + (length - count) * from_the_end, count)
        if code == (_DOLLAR if count == 1 else _EURO) or code in (_PERCENT, _POUND, _YEN):
            return count
    return 0


@outline
def amount(address: int, length: int, mark: int, is_sure: bool) -> float:
    """The number that a text such as -$1,234.5 or 59.4% spells, or NaN: the commonest of `numerals`.

    Unless the decimal mark `is_sure`, 1,234 could be either of two numbers, and is NaN.
    """
    sign, gap = byte(address), _POINT + _COMMA - mark
    signed = 1 if sign in (_PLUS, _MINUS) else 0
    address, length = address + signed, length - signed
    before = _unit_bytes(address, length, False)
    after = 0 if before else _unit_bytes(address, length, True)
    is_percent = before + after == 1 and byte(address if before else address + length - 1) == _PERCENT
    first, length = stripped(address + before, length - before - after)
    if (signed and not before and first > address) or (
        after and not (length and is_digit(byte(first + length - 1)))
    ):
        return math.nan
    end = first + length
    ungrouped = whole_end = _after_digits(first, end)
    if first < whole_end <= first + 3 and byte(first) != _ZERO:
        while (
            whole_end < end and byte(whole_end) == gap and _after_digits(whole_end + 1, end) == whole_end + 4
        ):
            whole_end += 4
    has_fraction = whole_end < end and byte(whole_end) == mark
    has_exponent = _after_digits(whole_end + has_fraction, end) < end
    if has_exponent or (whole_end == ungrouped + 4 and not (is_sure or has_fraction)):
        return math.nan
    value = _value(first, whole_end, end, mark, -2 * is_percent)
    return -value if sign == _MINUS else value


@kernel
def find_unclean(batch: int, rows: int, respelled: Words, are_lists: Any, are_unclean: Any) -> None:
    """Mark the columns, of texts or of lists of them, in which `category` would change some value."""
    for index in range(len(are_lists)):
        texts, first, last = arrow.child(batch, index), 0, rows
        if are_lists[index]:
            start = read(texts.data, texts.offset, np.int64)
            texts, first, last = (
                arrow.child(texts.array, 0),
                start,
                read(texts.data, texts.offset + rows, np.int64),
            )
        for row in range(first, last):
            if arrow.present(texts, row):
                address, length = arrow.text(texts, row)
                is_odd = (
                    length == 0 or space_bytes(address, length, False) or space_bytes(address, length, True)
                )
                if (
                    is_odd
                    or find(respelled, address, length) >= 0
                    or (
                        byte(address + length - 1) == _ZERO
                        and _without_zero_fraction(address, length) < length
                    )
                ):
                    are_unclean[index] = True
                    break
