"""Reads embeddings out of the table, for one row or for a block of rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native.jit import inline
from clickgate.runtime.native.memory import LINE_BYTES, at, count_ones, on_stack, prefetch, reinterpret
from clickgate.runtime.native.vectors import (
    WIDTH,
    fma,
    load,
    load_expanded,
    registers,
    splat,
    store,
    transpose,
    unroll,
    zeros,
)

FLOAT32, FLOAT16, INT8 = range(3)
PACKED = 4
WORD_BITS, RUN_WORDS = 52, 64
BLOCK = 2 * WIDTH
"""Rows scored together. Their activations lie neuron by neuron: BLOCK floats for each."""


FIELD = np.dtype([(name, np.int32) for name in ("first_slot", "slots", "plain", "small", "shift")])
"""A plain field has one slot, whose value is always 1, and the table is whole float32. A small field's rows
are also in `PackedTable.small_rows`, at the feature's id less `shift`."""


class Bitmap(NamedTuple):
    words: NDArray[np.uint64]
    """WORD_BITS bits each and, above them, the ones that come before in their run of RUN_WORDS words."""
    runs: NDArray[np.int64]
    """The ones before each run."""


NO_BITMAP = Bitmap(np.empty(0, np.uint64), np.empty(0, np.int64))


class PackedTable(NamedTuple):
    kind: int
    width: int
    row_bytes: int
    """0 if the table is packed."""
    cells: NDArray[np.int8]
    scales: NDArray[np.float32]
    filled_rows: Bitmap
    filled_cells: Bitmap
    small_rows: NDArray[np.int8] = np.empty(0, np.int8)
    """Of a packed int8 table, the fields with few features, unpacked: they take little room."""


@inline
def rank(bitmap: Bitmap, bit: int) -> tuple[int, np.uint64]:
    """The number of ones before `bit`, and at least 16 bits from it on."""
    index, shift = divmod(np.uint64(bit), np.uint64(WORD_BITS))
    word, following = at(bitmap.words, index), at(bitmap.words, index + np.uint64(1))
    before = at(bitmap.runs, index // np.uint64(RUN_WORDS)) + np.int64(word >> np.uint64(WORD_BITS))
    before += count_ones(word & ((np.uint64(1) << shift) - np.uint64(1)))
    return before, (word & np.uint64(2**WORD_BITS - 1)) >> shift | following << (np.uint64(WORD_BITS) - shift)


@inline
def packed_row(table: PackedTable, cells: Any, feature: int, column: int) -> Any:
    """A feature's row from `column` on. Lanes past the row's end hold other rows' cells."""
    row, filled = rank(table.filled_rows, feature)
    filled &= np.uint64(1)  # An empty row masks out what is read for it: a branch would be unpredictable.
    start, mask = rank(table.filled_cells, row * table.width + column * np.int64(filled))
    return load_expanded(cells, start, mask * filled, zeros(WIDTH))


@inline
def _row_as(table: PackedTable, cells: Any, feature: int, column: int) -> Any:
    if table.kind >= PACKED:
        return packed_row(table, cells, feature, column)
    return load(cells, feature * table.width + column, zeros(WIDTH))


@inline
def _row(table: PackedTable, feature: int, column: int) -> Any:
    if table.kind & ~PACKED == FLOAT32:
        return _row_as(table, reinterpret(table.cells, np.float32), feature, column)
    if table.kind & ~PACKED == FLOAT16:
        return _row_as(table, reinterpret(table.cells, np.int16), feature, column)
    return _row_as(table, table.cells, feature, column)


@inline
def _embedding(table: PackedTable, field: Any, ids: Any, values: Any, first: int, column: int) -> Any:
    """Of the row whose slots begin at `first`."""
    embedding = zeros(WIDTH)
    for slot in range(first + field.first_slot, first + field.first_slot + field.slots):
        embedding = fma(splat(at(values, slot), embedding), _row(table, at(ids, slot), column), embedding)
    return embedding * load(table.scales, column, embedding)


@inline
def gather_row(table: PackedTable, fields: Any, ids: Any, values: Any, row: int, inputs: Any) -> None:
    """Each field's row of the table, one after another. What spills past one is overwritten by the next."""
    cells = reinterpret(table.cells, np.float32)
    for index in range(len(fields)):
        field = fields[index]
        for column in range(0, table.width, WIDTH):
            if field.plain:
                feature = at(ids, row * ids.shape[1] + field.first_slot)
                embedding = load(cells, feature * table.width + column, zeros(WIDTH))
            else:
                embedding = _embedding(table, field, ids, values, row * ids.shape[1], column)
            store(inputs, index * table.width + column, embedding)


@inline
def _load_plain(lane: int, square: Any, table: PackedTable, ids: Any, slot: int, column: int) -> None:
    start = at(ids, slot + lane * ids.shape[1]) * table.width + column
    square[lane] = load(reinterpret(table.cells, np.float32), start, zeros(WIDTH))


@inline
def _load_staged(lane: int, square: Any, inputs: Any, first: int) -> None:
    square[lane] = load(inputs, first + lane * BLOCK, zeros(WIDTH))


@inline
def _store_input(lane: int, square: Any, inputs: Any, first: int, count: int) -> None:
    if lane < count:
        store(inputs, first + lane * BLOCK, square[lane])


@inline
def _staged(lane: int) -> int:
    return (lane & WIDTH - 1) * BLOCK + (lane & -WIDTH)


@inline
def _stage_packed(
    table: PackedTable, ids: Any, values: Any, slot: int, rows: int, column: int, inputs: Any, first: int
) -> None:
    """`packed_row` of int8 for a field of one slot, in sweeps: each starts the next one's fetches."""
    places, masks, stride = on_stack(BLOCK, np.int64), on_stack(BLOCK, np.uint64), ids.shape[1]
    for lane in range(rows):
        row, filled = rank(table.filled_rows, at(ids, slot + lane * stride))
        masks[lane] = filled & np.uint64(1)
        places[lane] = row * table.width + column * np.int64(masks[lane])
        prefetch(table.filled_cells.words, np.uint64(places[lane]) // np.uint64(WORD_BITS))
    for lane in range(rows):
        places[lane], mask = rank(table.filled_cells, places[lane])
        masks[lane] *= mask
        prefetch(table.cells, places[lane])
    scales = load(table.scales, column, zeros(WIDTH))
    for lane in range(rows):
        row = load_expanded(table.cells, places[lane], masks[lane], scales)
        store(inputs, first + _staged(lane), splat(at(values, slot + lane * stride), row) * row * scales)


@inline
def _stage(
    table: PackedTable,
    field: Any,
    ids: Any,
    values: Any,
    first_row: int,
    column: int,
    inputs: Any,
    first: int,
) -> None:
    """Lays a block's embeddings where their squares will be once they are turned over."""
    rows, stride = min(BLOCK, len(ids) - first_row), ids.shape[1]
    slot, scales = first_row * stride + field.first_slot, load(table.scales, column, zeros(WIDTH))
    if field.small:
        for lane in range(rows):
            start = (at(ids, slot + lane * stride) - field.shift) * table.width + column
            store(inputs, first + _staged(lane), load(table.small_rows, start, scales) * scales)
    elif table.kind == PACKED + INT8 and field.slots == 1:
        _stage_packed(table, ids, values, slot, rows, column, inputs, first)
    else:
        for lane in range(rows):
            embedding = _embedding(table, field, ids, values, (first_row + lane) * stride, column)
            store(inputs, first + _staged(lane), embedding)


@inline
def gather_block(table: PackedTable, fields: Any, ids: Any, values: Any, first_row: int, inputs: Any) -> None:
    """As `gather_row` for a block, or for as many rows as are left: a square at a time is turned over."""
    square, stride = registers(WIDTH, zeros(WIDTH)), ids.shape[1]
    is_whole = first_row + BLOCK <= len(ids)
    for index in range(len(fields)):
        field = fields[index]
        for column in range(0, table.width, WIDTH):
            start, is_direct = (index * table.width + column) * BLOCK, field.plain and is_whole
            if not is_direct:
                _stage(table, field, ids, values, first_row, column, inputs, start)
            for row in range(first_row, min(first_row + BLOCK, len(ids)), WIDTH):
                first = start + row - first_row
                if is_direct:
                    unroll(WIDTH, _load_plain, (square, table, ids, row * stride + field.first_slot, column))
                else:
                    unroll(WIDTH, _load_staged, (square, inputs, first))
                transpose(square)
                unroll(WIDTH, _store_input, (square, inputs, first, table.width - column))


@inline
def fetch_ahead(table: PackedTable, ids: Any, first: int, place: int) -> None:
    """Start bringing the row of `ids.flat[first + place]` into the cache."""
    start = at(ids, first + place) * table.row_bytes
    prefetch(table.cells, start)
    prefetch(table.cells, start + max(table.row_bytes, LINE_BYTES) - 1)  # a vector load reads past the row
