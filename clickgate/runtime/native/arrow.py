"""Lets a kernel read a Polars frame in place, through Arrow's C data interface.

One call exports every column, so a request of one row does not pay Python's price per column.
An "array" below is the address of a `struct ArrowArray`.
"""

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.runtime.native.jit import inline
from clickgate.runtime.native.memory import LINE_BYTES, bytes_at, prefetch, read

# The members of `struct ArrowArray` and of `struct ArrowArrayStream`, each one machine word.
_LENGTH, _OFFSET, _BUFFER_COUNT, _BUFFERS, _CHILDREN, _RELEASE, _ARRAY_WORDS = 0, 2, 3, 5, 6, 8, 10
_GET_NEXT = 1
_INLINE_BYTES = 12
VIEW_BYTES = 16
"""What a string takes in its column: its length, and its text or where that is."""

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
def presence(column: Column, first: int, count: int) -> np.uint64:
    """A bit for each of up to 64 cells from `first` on. The bits beyond them mean nothing."""
    if column.validity == 0:
        return ~np.uint64(0)
    start = column.offset + first
    bits = np.uint64(read(column.validity, start >> 3, np.uint8)) >> np.uint64(start & 7)
    for byte in range((start >> 3) + 1, (start + count + 7) >> 3):
        bits |= np.uint64(read(column.validity, byte, np.uint8)) << np.uint64(8 * byte - start)
    return bits


@inline
def fetch_ahead(column: Column, first: int, count: int, cell_bytes: int) -> None:
    """Kernels read more columns at a time than the CPU's own prefetcher follows."""
    for place in range(0, count * cell_bytes, LINE_BYTES):
        prefetch(bytes_at(column.data), (column.offset + first) * cell_bytes + place)


@inline
def number(column: Column, row: int, kind: type) -> float:
    return read(column.data, column.offset + row, kind)


@inline
def members(column: Column, row: int) -> tuple[Column, int, int]:
    """The column of all lists' members, and the rows of it that this list holds: none where it is null."""
    start = read(column.data, column.offset + row, np.int64)
    stop = read(column.data, column.offset + row + 1, np.int64) if present(column, row) else start
    return child(column.array, 0), start, stop


@inline
def pairs(column: Column, row: int) -> tuple[Column, Column, Column, int, int]:
    """As `members` for a list of structs, with the columns of their names and of their values."""
    listed, start, stop = members(column, row)
    names, values = child(listed.array, 0), child(listed.array, 1)
    return listed, _from_row(names, listed.offset), _from_row(values, listed.offset), start, stop


@inline
def _from_row(column: Column, row: int) -> Column:
    return Column(column.array, column.offset + row, column.validity, column.data, column.buffers)


@inline
def first_word(column: Column, row: int) -> tuple[np.uint64, int]:
    """The first 8 bytes of a string that has no more, and any string's length. A null reads as anything."""
    view, half = 2 * (column.offset + row), np.uint64(32)
    head, tail = read(column.data, view, np.uint64), read(column.data, view + 1, np.uint64)
    return head >> half | tail << half, np.int64(head << half >> half)  # type: ignore[return-value]


@inline
def text(column: Column, row: int) -> tuple[int, int]:
    """The address and length of a string view. At least 12 bytes are readable there."""
    view = column.data + VIEW_BYTES * (column.offset + row)
    length = read(view, 0, np.int32)
    if length <= _INLINE_BYTES:
        return view + 4, length
    return read(column.buffers, 2 + read(view, 2, np.int32), np.int64) + read(view, 3, np.int32), length
