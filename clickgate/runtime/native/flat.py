"""Lets a kernel read cells that lie in plain memory, as the native library holds them.

A cell is two words. The second is negative if the cell is missing, and else its length:

    number    the float, and 0
    text      up to 8 bytes of UTF-8 themselves, or else where they are; and the number of bytes
    list      where its members' cells are, and their number
    pairs     as a list, with two cells for each member: its name and its value

A place is counted from `base`, so that cells in a file need no change when it is mapped.
"""

from typing import Any, NamedTuple

import numpy as np

from clickgate.runtime.native.jit import inline
from clickgate.runtime.native.memory import read, write

CELL_BYTES, SHORT_BYTES, MISSING = 16, 8, -1
Cell = tuple[int, int]
_wide: Any = np.int64


class Column(NamedTuple):
    address: int
    stride: int
    """The bytes from one row's cell to the next. It is 0 where one cell holds for all rows."""
    base: int


class Batch(NamedTuple):
    columns: int
    """The address of two words for each column: its address and its stride."""
    base: int


@inline
def get(address: int) -> Cell:
    return read(address, 0, np.int64), read(address, 1, np.int64)


@inline
def put(address: int, cell: Cell) -> None:
    write(address, 0, np.int64(cell[0]))
    write(address, 1, np.int64(cell[1]))


@inline
def text_cell(address: int, length: int, base: int) -> Cell:
    """The cell of the text at `address`. No byte past its end is read."""
    if length > SHORT_BYTES:
        return address - base, length
    if length >= 4:
        head, tail = read(address, 0, np.uint32), read(address + length - 4, 0, np.uint32)
        return _wide(head) | _wide(tail) << 8 * (length - 4), length
    word = 0
    for place in range(length):
        word |= _wide(read(address, place, np.uint8)) << 8 * place
    return word, length


@inline
def child(batch: Batch, index: int) -> Column:
    return Column(
        read(batch.columns, 2 * index, np.int64), read(batch.columns, 2 * index + 1, np.int64), batch.base
    )


@inline
def present(column: Column, row: int) -> bool:
    return get(column.address + row * column.stride)[1] >= 0


@inline
def presence(column: Column, first: int, count: int) -> np.uint64:
    """A bit for each of up to 64 cells from `first` on."""
    bits = np.uint64(0)
    for row in range(count):
        bits |= np.uint64(present(column, first + row)) << np.uint64(row)
    return bits


@inline
def fetch_ahead(column: Column, first: int, count: int, cell_bytes: int) -> None:
    """These cells have just been written, so they are in the cache."""


@inline
def number(column: Column, row: int, kind: type) -> float:
    return kind(read(column.address + row * column.stride, 0, np.float64))


@inline
def members(column: Column, row: int) -> tuple[Column, int, int]:
    place, count = get(column.address + row * column.stride)
    return Column(column.base + place, CELL_BYTES, column.base), 0, max(count, 0)


@inline
def pairs(column: Column, row: int) -> tuple[Column, Column, Column, int, int]:
    listed, start, stop = members(column, row)
    names = Column(listed.address, 2 * CELL_BYTES, column.base)
    return names, names, Column(listed.address + CELL_BYTES, 2 * CELL_BYTES, column.base), start, stop


@inline
def first_word(column: Column, row: int) -> tuple[np.uint64, int]:
    """A short text's bytes, and any text's length."""
    word, length = get(column.address + row * column.stride)
    return np.uint64(word), length


@inline
def text(column: Column, row: int) -> tuple[int, int]:
    """The address and length of a text. At least 8 bytes are readable there."""
    cell = column.address + row * column.stride
    place, length = get(cell)
    return cell if length <= SHORT_BYTES else column.base + place, length
