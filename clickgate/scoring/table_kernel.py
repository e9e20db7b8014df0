"""Reads embeddings out of the table, for one row or for a block of rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.native.jit import inline, outline
from clickgate.native.memory import at, count_ones, reinterpret
from clickgate.native.vectors import (
    WIDTH,
    fma,
    load,
    load_expanded,
    registers,
    splat,
    store,
    transpose,
    zeros,
)

FLOAT32, FLOAT16, INT8 = range(3)
PACKED = 4
BLOCK = 2 * WIDTH
"""Rows scored together. Their activations lie neuron by neuron: BLOCK floats for each."""


class Table(NamedTuple):
    kind: int
    width: int
    cells: NDArray[np.int8]
    scales: NDArray[np.float32]
    filled_rows: NDArray[np.uint64]
    filled_cells: NDArray[np.uint64]


@inline
def rank(bitmap: Any, bit: int) -> tuple[int, np.uint64]:
    """The number of ones before `bit`, and the 32 bits from it on."""
    low, shift = np.uint64(0xFFFFFFFF), np.uint64(bit & 31)
    word, following = at(bitmap, bit >> 5), at(bitmap, (bit >> 5) + 1)
    before = np.int64(word >> np.uint64(32)) + count_ones(word & ((np.uint64(1) << shift) - np.uint64(1)))
    return before, (word & low | following << np.uint64(32)) >> shift


@inline
def row_of(table: Table, cells: Any, packed: bool, feature: int, column: int) -> Any:
    """A feature's row from `column` on. Lanes past the row's end hold other rows' cells."""
    if not packed:
        return load(cells, feature * table.width + column, zeros(WIDTH))
    row, filled = rank(table.filled_rows, feature)
    start, mask = rank(table.filled_cells, row * table.width + column * np.int64(filled & np.uint64(1)))
    return load_expanded(cells, start, mask * (filled & np.uint64(1)), zeros(WIDTH))


@inline
def _gather_row(
    table: Any, cells: Any, packed: bool, slots: Any, ids: Any, values: Any, row: int, out: Any
) -> None:
    first = row * ids.shape[1]
    for field in range(len(slots) - 1):
        for column in range(0, table.width, WIDTH):
            embedding = zeros(WIDTH)
            for slot in range(first + at(slots, field), first + at(slots, field + 1)):
                found = row_of(table, cells, packed, at(ids, slot), column)
                embedding = fma(splat(at(values, slot), found), found, embedding)
            # What spills past this field's end is overwritten by the next field.
            store(out, field * table.width + column, embedding * load(table.scales, column, embedding))


@inline
def _gather_block(
    table: Any, cells: Any, packed: bool, slots: Any, ids: Any, values: Any, row: int, out: Any
) -> None:
    like = zeros(WIDTH)
    square, stride = registers(WIDTH, like), ids.shape[1]
    for field in range(len(slots) - 1):
        for column in range(0, table.width, WIDTH):
            for half in range(0, BLOCK, WIDTH):
                for lane in range(WIDTH):
                    square[lane] = like
                for slot in range(at(slots, field), at(slots, field + 1)):
                    for lane in range(WIDTH):
                        place = min(row + half + lane, len(ids) - 1) * stride + slot
                        found = row_of(table, cells, packed, at(ids, place), column)
                        square[lane] = fma(splat(at(values, place), like), found, square[lane])
                transpose(square)
                for lane in range(WIDTH):
                    if column + lane < table.width:
                        scaled = square[lane] * splat(at(table.scales, column + lane), like)
                        store(out, (field * table.width + column + lane) * BLOCK + half, scaled)


@outline
def _gather_as(
    table: Any, cells: Any, slots: Any, ids: Any, values: Any, row: int, out: Any, block: bool
) -> None:
    if not block:
        _gather_row(table, cells, table.kind >= PACKED, slots, ids, values, row, out)
    elif table.kind >= PACKED:
        _gather_block(table, cells, True, slots, ids, values, row, out)
    else:
        _gather_block(table, cells, False, slots, ids, values, row, out)


@inline
def gather(table: Table, slots: Any, ids: Any, values: Any, row: int, out: Any, block: bool) -> None:
    """Write each field's row of the table, for one row or the block that starts there, to `out`."""
    if table.kind % PACKED == FLOAT32:
        _gather_as(table, reinterpret(table.cells, np.float32), slots, ids, values, row, out, block)
    elif table.kind % PACKED == FLOAT16:
        _gather_as(table, reinterpret(table.cells, np.int16), slots, ids, values, row, out, block)
    else:
        _gather_as(table, reinterpret(table.cells, np.int8), slots, ids, values, row, out, block)
