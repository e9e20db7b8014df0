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
    load_columns,
    load_expanded,
    splat,
    store,
    unroll,
    zeros,
)

FLOAT32, FLOAT16, INT8 = range(3)
PACKED = 4
WORD_BITS, RUN_WORDS = 52, 64
BLOCK = 32
"""Rows scored together. Their activations lie neuron by neuron: BLOCK floats for each."""
_STAGED_FLOATS = BLOCK * WIDTH


FIELD = np.dtype([(name, np.int32) for name in ("first_slot", "slots", "plain", "small", "shift")])
"""A plain field has one slot, whose value is always 1, and the table is whole float32. A small field's rows
are also in `PackedTable.small_rows`, at the feature's id less `shift`. A history has no slots here, so it
gets zeros until attention fills it."""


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
def table_row(table: PackedTable, feature: int, column: int) -> Any:
    """WIDTH cells of a feature's row, not yet scaled."""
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
        embedding = fma(
            splat(at(values, slot), embedding), table_row(table, at(ids, slot), column), embedding
        )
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
def _stage_packed(
    table: PackedTable, ids: Any, values: Any, slot: int, rows: int, column: int, staged: Any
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
        store(staged, lane * WIDTH, splat(at(values, slot + lane * stride), row) * row * scales)


@inline
def _stage(
    table: PackedTable, field: Any, ids: Any, values: Any, first_row: int, rows: int, column: int, staged: Any
) -> None:
    """Put WIDTH columns of each row's embedding into `staged`, as float32."""
    stride = ids.shape[1]
    slot, scales = first_row * stride + field.first_slot, load(table.scales, column, zeros(WIDTH))
    if field.small:
        for lane in range(rows):
            start = (at(ids, slot + lane * stride) - field.shift) * table.width + column
            store(staged, lane * WIDTH, load(table.small_rows, start, scales) * scales)
    elif table.kind == PACKED + INT8 and field.slots == 1:
        _stage_packed(table, ids, values, slot, rows, column, staged)
    else:
        for lane in range(rows):
            store(
                staged,
                lane * WIDTH,
                _embedding(table, field, ids, values, (first_row + lane) * stride, column),
            )


@inline
def _turn(cells: Any, starts: Any, columns: int, inputs: Any, first: int) -> None:
    """Store the columns of WIDTH rows as so many inputs. Up to three more are overwritten."""
    for column in range(0, columns, 4):
        place, (a, b, c, d) = first + column * BLOCK, load_columns(cells, starts, column)
        store(inputs, place, a)
        store(inputs, place + BLOCK, b)
        store(inputs, place + 2 * BLOCK, c)
        store(inputs, place + 3 * BLOCK, d)


@inline
def _start_of_plain(lane: int, starts: Any, ids: Any, slot: int, width: int) -> None:
    starts[lane] = at(ids, slot + lane * ids.shape[1]) * width


@inline
def _start_of_staged(lane: int, starts: Any, row: int, rows: int) -> None:
    starts[lane] = min(row + lane, rows - 1) * WIDTH


@inline
def gather_block(table: PackedTable, fields: Any, ids: Any, values: Any, first_row: int, inputs: Any) -> None:
    """As `gather_row` for a block. If fewer rows are left, the last one fills the other lanes."""
    starts, staged = on_stack(WIDTH, np.int64), on_stack(_STAGED_FLOATS, np.float32)
    cells, rows, width = reinterpret(table.cells, np.float32), min(BLOCK, len(ids) - first_row), table.width
    for index in range(len(fields)):
        field, first = fields[index], index * width * BLOCK
        if not field.slots:
            for column in range(width):
                store(inputs, first + column * BLOCK, zeros(BLOCK))
        elif field.plain and rows == BLOCK:
            for row in range(0, BLOCK, WIDTH):
                slot = (first_row + row) * ids.shape[1] + field.first_slot
                unroll(WIDTH, _start_of_plain, (starts, ids, slot, width))
                _turn(cells, starts, width, inputs, first + row)
        else:
            for column in range(0, width, WIDTH):
                _stage(table, field, ids, values, first_row, rows, column, staged)
                for row in range(0, BLOCK, WIDTH):
                    unroll(WIDTH, _start_of_staged, (starts, row, rows))
                    _turn(staged, starts, min(width - column, WIDTH), inputs, first + column * BLOCK + row)


@inline
def fetch_ahead(table: PackedTable, ids: Any, first: int, place: int) -> None:
    """Start bringing the row of `ids.flat[first + place]` into the cache."""
    start = at(ids, first + place) * table.row_bytes
    prefetch(table.cells, start)
    prefetch(table.cells, start + max(table.row_bytes, LINE_BYTES) - 1)  # a vector load reads past the row
