"""Lets a kernel read Python's lists in place, through Python's stable C interface. It must hold the GIL.

A cell of the wrong type reads as a blank and leaves an error pending, so a kernel ends with `clear_error`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from clickgate.runtime.native.jit import inline
from clickgate.runtime.native.memory import bytes_at, on_stack, prefetch, read

_TEXT_BEGINS_NEAR = 48
_OBJECT = types.intp
_Function: Any = types.ExternalFunction
_item = _Function("PyList_GetItem", _OBJECT(_OBJECT, types.intp))
_length = _Function("PyList_Size", types.intp(_OBJECT))
_as_float = _Function("PyFloat_AsDouble", types.float64(_OBJECT))
_as_bytes = _Function("PyUnicode_AsUTF8AndSize", types.intp(_OBJECT, types.CPointer(types.intp)))
_pending_error = _Function("PyErr_Occurred", _OBJECT())
_clear_error = _Function("PyErr_Clear", types.void())


class Column(NamedTuple):
    """The addresses of a list, and of None."""

    address: int
    none: int


@inline
def present(column: Column, row: int) -> bool:
    return _item(column.address, row) != column.none


@inline
def presence(column: Column, first: int, count: int) -> np.uint64:
    """A bit for each of up to 64 cells from `first` on. It starts fetching them, too."""
    bits = np.uint64(0)
    for row in range(count):
        cell = _item(column.address, first + row)
        prefetch(bytes_at(cell), 0)
        prefetch(bytes_at(cell), _TEXT_BEGINS_NEAR)
        bits |= np.uint64(cell != column.none) << np.uint64(row)
    return bits


@inline
def number(column: Column, row: int, kind: type) -> float:
    cell = _item(column.address, row)
    return kind(math.nan if cell == column.none else _as_float(cell))


@inline
def members(column: Column, row: int) -> tuple[Column, int, int]:
    cell = _item(column.address, row)
    return Column(cell, column.none), 0, 0 if cell == column.none else _length(cell)


@inline
def text(column: Column, row: int) -> tuple[int, int]:
    """The address and length of a string's UTF-8. It begins on a word, so 8 bytes are readable there."""
    length = on_stack(1, np.intp)
    address = _as_bytes(_item(column.address, row), length)
    return (address, length[0]) if address else (column.none, 0)


@inline
def first_word(column: Column, row: int) -> tuple[np.uint64, int]:
    """A string's first 8 bytes, with anything past its end, and its length. None is as empty."""
    address, length = text(column, row) if present(column, row) else (column.none, 0)
    return read(address, 0, np.uint64), length


@inline
def clear_error() -> bool:
    """Whether there was one."""
    was_pending = _pending_error() != 0
    _clear_error()
    return was_pending
