"""Lets a kernel read a Polars frame in place, through Arrow's C data interface.

One call exports every column, so a request of one row does not pay Python's price per column.
An "array" below is the address of a `struct ArrowArray`.
"""

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.native.jit import inline
from clickgate.native.memory import bytes_at, prefetch, read

# The members of `struct ArrowArray` and of `struct ArrowArrayStream`, each one machine word.
_LENGTH, _OFFSET, _BUFFER_COUNT, _BUFFERS, _CHILDREN, _RELEASE, _ARRAY_WORDS = 0, 2, 3, 5, 6, 8, 10
_GET_NEXT = 1
_INLINE_BYTES = 12
_BYTES_AHEAD = 512
"""Kernels read more columns at a time than the CPU's own prefetcher follows."""

_Array = ctypes.c_int64 * _ARRAY_WORDS
_GetNext = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def batches(frame: pl.DataFrame) -> Iterator[tuple[int, int, int]]:
    """(array, first row, rows) for each run of rows. An array lives until the next is asked for."""
    capsule = frame.__arrow_c_stream__()
    stream = _open_capsule(capsule, b"arrow_array_stream")
    get_next = _GetNext((ctypes.c_int64 * (_GET_NEXT + 1)).from_address(stream)[_GET_NEXT])
    first, height = 0, frame.height
    while first < height:
        array = _Array()
        if get_next(stream, array) or not array[_RELEASE]:
            raise RuntimeError("Polars could not export the frame's columns.")
        try:
            yield ctypes.addressof(array), first, array[_LENGTH]
            first += array[_LENGTH]
        finally:
            _Release(array[_RELEASE])(array)


class Column(NamedTuple):
    """What reading a cell needs, fetched once."""

    array: int
    offset: int
    validity: int
    data: int
    buffers: int


@inline
def child(array: int, index: int) -> Column:
    """A column of a batch, a member of a struct, or (index 0) the items of a list."""
    found = read(read(array, _CHILDREN, np.int64), index, np.int64)
    buffers = read(found, _BUFFERS, np.int64)
    data = read(buffers, 1, np.int64) if read(found, _BUFFER_COUNT, np.int64) > 1 else 0
    return Column(found, read(found, _OFFSET, np.int64), read(buffers, 0, np.int64), data, buffers)


@inline
def present(column: Column, row: int) -> bool:
    bit = column.offset + row
    return column.validity == 0 or (read(column.validity, bit >> 3, np.uint8) >> (bit & 7)) & 1 == 1


@inline
def number(column: Column, row: int, kind: type) -> float:
    prefetch(bytes_at(column.data), 8 * (column.offset + row) + _BYTES_AHEAD)
    return read(column.data, column.offset + row, kind)


@inline
def members(column: Column, row: int) -> tuple[Column, int, int]:
    """The column of all lists' members, and the rows of it that this list holds: none where it is null."""
    start = read(column.data, column.offset + row, np.int64)
    stop = read(column.data, column.offset + row + 1, np.int64) if present(column, row) else start
    return child(column.array, 0), start, stop


@inline
def text(column: Column, row: int) -> tuple[int, int]:
    """The address and length of a string view. At least 12 bytes are readable there."""
    view = column.data + 16 * (column.offset + row)
    prefetch(bytes_at(view), _BYTES_AHEAD)
    length = read(view, 0, np.int32)
    if length <= _INLINE_BYTES:
        return view + 4, length
    return read(column.buffers, 2 + read(view, 2, np.int32), np.int64) + read(view, 3, np.int32), length
