"""Fills the cells that a caller left missing with a feature view's values, as the service's look-up does."""

import math
from typing import Any

import numpy as np

from clickgate.features.encoding.encoder_kernel import RESERVED_IDS, find_key
from clickgate.features.views import KEY_SEPARATOR
from clickgate.runtime.native import flat, libc
from clickgate.runtime.native.flat import CELL_BYTES
from clickgate.runtime.native.hashing import hash_text, scale_to
from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import (
    LINE_BYTES,
    address_of,
    at,
    bytes_at,
    on_stack,
    pointer_to,
    prefetch,
    read,
    write,
)
from clickgate.scoring.library.layout_kernel import TILE_ROWS, Bundle, bundle_at
from clickgate.scoring.library.reading_kernel import take

_SEPARATOR = ord(KEY_SEPARATOR)
_NO_KEY, _NO_ROW = -1, 0
_SHARED: Any = np.int64(0)
"""The stride of a column of one cell. A plain 0 would give that column a type of its own in numba."""


@inline
def input_of(bundle: Bundle, view: Any, place: int) -> int:
    """The input that is the view's key or field at `place`. Its keys come first."""
    return at(bundle.view_inputs, view.first_key + place)


@outline
def _join_key(root: int, index: int, batch: flat.Batch, arena: int, row: int, cell: int) -> None:
    """Put a row's key of several columns into `cell`. Its text is good until the arena is next added to."""
    bundle, first = bundle_at(root), read(arena, 0, np.int64)
    view = bundle.views[index]
    flat.put(cell, (0, flat.MISSING))
    for part in range(view.keys):
        address, length = flat.text(flat.child(batch, input_of(bundle, view, part)), row)
        copy = take(arena, length + 1) if length >= 0 else 0
        if not copy:
            return
        libc.memcpy(copy, address, length)
        write(copy, length, np.uint8(_SEPARATOR))
    flat.put(cell, flat.text_cell(first, read(arena, 0, np.int64) - first - 1, batch.base))
    write(arena, 0, first)


@inline
def _find_rows(root: int, index: int, batch: flat.Batch, arena: int, rows: int, found: Any) -> None:
    """Set `found` to the address of each key's row. In sweeps: each starts the fetches of the next."""
    bundle, joined = bundle_at(root), address_of(on_stack(2, np.int64))
    view = bundle.views[index]
    keys = (
        flat.child(batch, input_of(bundle, view, 0))
        if view.keys == 1
        else flat.Column(joined, _SHARED, batch.base)
    )
    hashes, row_bytes = on_stack(TILE_ROWS, np.uint64), (1 + view.fields) * CELL_BYTES
    known = pointer_to(batch.base + view.hashes, np.uint64)
    directory = pointer_to(batch.base + view.directory, np.uint32)
    for row in range(rows):
        if view.keys > 1:
            _join_key(root, index, batch, arena, row, joined)
        found[row] = _NO_KEY
        if flat.present(keys, row):
            hashes[row] = hash_text(keys, row)
            found[row] = scale_to(hashes[row], view.size)
        prefetch(directory, found[row])
    for row in range(rows):
        if found[row] != _NO_KEY:
            found[row] = at(directory, found[row])
            prefetch(known, found[row])
    for row in range(rows):
        if found[row] != _NO_KEY:
            place = find_key(known, found[row], 0, hashes[row]) - RESERVED_IDS
            found[row] = batch.base + view.rows + place * row_bytes if place >= 0 else _NO_ROW
            for offset in range(0, row_bytes * (place >= 0), LINE_BYTES):
                prefetch(bytes_at(found[row]), offset)


@outline
def look_up(root: int, index: int, batch: flat.Batch, arena: int, rows: int, now: int) -> bool:
    """Look up the view at `index`. Returns whether a row needed it after all its values had expired."""
    bundle, found, is_needed = bundle_at(root), on_stack(TILE_ROWS, np.int64), False
    view = bundle.views[index]
    present = now if math.isnan(view.present) else view.present
    _find_rows(root, index, batch, arena, rows, found)
    for row in range(rows):
        if found[row] > _NO_ROW and present - read(found[row], 0, np.float64) >= view.ttl:
            found[row] = _NO_ROW
    for field in range(view.fields):
        cells = flat.child(batch, input_of(bundle, view, view.keys + field)).address
        for row in range(rows):
            if flat.get(cells + row * CELL_BYTES)[1] < 0:
                is_needed |= found[row] != _NO_KEY
                if found[row] > _NO_ROW:
                    flat.put(cells + row * CELL_BYTES, flat.get(found[row] + (1 + field) * CELL_BYTES))
    return is_needed and present >= view.expires
