"""The native loops of the encoder: cells, in Arrow's buffers or Python's lists, to feature ids."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickgate.native import arrow, cells, lists
from clickgate.native.hashing import hash_text, scale_to
from clickgate.native.jit import inline, kernel, kernel_with_gil
from clickgate.native.memory import at, on_stack, prefetch, put
from clickgate.native.pinning import reader_of

BUCKETED, LOG_SQUARED, CATEGORY, CATEGORIES, VECTOR = range(5)
# A field's ids begin with these two; its own values follow.
UNKNOWN, MISSING, RESERVED_IDS = 0, 1, 2

FIELD = np.dtype(
    [(name, np.int64) for name in ("kind", "first_id", "first_slot", "slots", "start", "size", "directory")]
)
"""`start` and `size` place a field in `keys` or `edges`, and `directory` in that array."""

SCAN = 4
"""Keys compared without a branch. `keys` ends with this many spare entries."""
_TILE_ROWS = 128
_CACHED_KEYS = 512
LARGEST_VALUE = 10.0
"""Of a vector's number, once scaled: ten times the length of a typical vector."""


class Tables(NamedTuple):
    fields: NDArray[np.void]
    keys: NDArray[np.uint64]
    """The hashes of each field's values, sorted."""
    directory: NDArray[np.uint32]
    """For each of a field's equal ranges of hashes, and one more, where its keys begin."""
    edges: NDArray[np.float64]
    """Each field's upper bucket edges, rising, the last infinite; or the scale of each number of a vector."""


TABLES = numba.typeof(Tables(np.empty(0, FIELD), np.empty(0, np.uint64), np.empty(0, np.uint32), np.empty(0)))
_pinned_tables = reader_of(TABLES)


@inline
def _entry(field: Any, hashed: np.uint64) -> int:
    return field.directory + scale_to(hashed, field.size)


@inline
def _category_id(tables: Tables, field: Any, hashed: np.uint64) -> int:
    """Keys are sorted, so reading on past the hash's own range finds only larger ones."""
    keys, place, end = (
        tables.keys,
        np.int64(at(tables.directory, _entry(field, hashed))),
        field.start + field.size,
    )
    start = place
    for step in range(SCAN):
        place += (at(keys, start + step) < hashed) & (start + step < end)
    while (at(keys, place) < hashed) & (place < end):
        place += 1
    found = (place < end) & (at(keys, place) == hashed)
    return field.first_id + found * (RESERVED_IDS + place - field.start)


@inline
def bucket(edges: Any, start: int, size: int, number: float) -> int:
    """How many edges lie below `number`, by a binary search without branches."""
    place = start
    while size > 1:
        half = size >> 1
        place += half * (at(edges, place + half - 1) < number)
        size -= half
    return place - start


@inline
def _log_squared(number: float) -> float:
    return number if abs(number) <= 2 else math.copysign(math.floor(math.log(abs(number)) ** 2), number)


@inline
def _encode_numbers(
    edges: Any, field: Any, column: cells.Column, start: int, stop: int, ids: Any, values: Any
) -> None:
    for row in range(start, stop):
        number, slot = cells.number(column, row, np.float64), row * ids.shape[1] + field.first_slot
        known = cells.present(column, row) & math.isfinite(number)
        own = RESERVED_IDS + bucket(edges, field.start, field.size, number)
        put(ids, slot, field.first_id + MISSING + known * (own - MISSING))
        put(values, slot, _log_squared(number) if field.kind == LOG_SQUARED and known else 1.0)


@inline
def _encode_category(
    tables: Any, field: Any, column: cells.Column, start: int, stop: int, ids: Any, values: Any
) -> None:
    """In three sweeps, each starting the fetches that the next will wait for."""
    hashes = on_stack(_TILE_ROWS, np.uint64)
    for row in range(start, stop):
        hashes[row - start] = hash_text(column, row) if cells.present(column, row) else np.uint64(0)
        prefetch(tables.directory, _entry(field, hashes[row - start]))
    if field.size > _CACHED_KEYS:
        for row in range(stop - start):
            prefetch(tables.keys, at(tables.directory, _entry(field, hashes[row])))
    for row in range(start, stop):
        feature, slot = (
            _category_id(tables, field, hashes[row - start]),
            row * ids.shape[1] + field.first_slot,
        )
        put(ids, slot, feature if cells.present(column, row) else field.first_id + MISSING)
        put(values, slot, 1.0)


@inline
def _encode_list(tables: Any, field: Any, column: cells.Column, row: int, ids: Any, values: Any) -> None:
    slot, count = row * ids.shape[1] + field.first_slot, 0
    texts, first, last = cells.members(column, row)
    for item in range(first, last):
        if count == field.slots:
            break
        if cells.present(texts, item):
            put(ids, slot + count, _category_id(tables, field, hash_text(texts, item)))
            count += 1
    for spare in range(count, field.slots):
        put(ids, slot + spare, field.first_id + MISSING)
    count = max(count, 1)
    for place in range(field.slots):
        put(values, slot + place, 1 / count if place < count else 0.0)


@inline
def _encode_vector(scales: Any, field: Any, column: cells.Column, row: int, ids: Any, values: Any) -> None:
    """Each number has an id of its own. A vector of another length than in training is unknown."""
    slot = row * ids.shape[1] + field.first_slot
    numbers, first, last = cells.members(column, row)
    if last - first == field.slots:
        for place in range(field.slots):
            value = cells.number(numbers, first + place, np.float32) * at(scales, field.start + place)
            known = cells.present(numbers, first + place) and math.isfinite(value)
            put(ids, slot + place, field.first_id + RESERVED_IDS + place)
            put(values, slot + place, min(max(value, -LARGEST_VALUE), LARGEST_VALUE) if known else 0.0)
    else:
        for place in range(field.slots):
            put(ids, slot + place, field.first_id + (UNKNOWN if last > first else MISSING))
            put(values, slot + place, 0.0 if place else 1.0)


@inline
def _repeat_first_row(field: Any, start: int, stop: int, ids: Any, values: Any) -> None:
    for slot in range(field.first_slot, field.first_slot + field.slots):
        for row in range(start, stop):
            put(ids, row * ids.shape[1] + slot, at(ids, slot))
            put(values, row * ids.shape[1] + slot, at(values, slot))


@inline
def _encode_field(
    tables: Any, field: Any, column: cells.Column, start: int, stop: int, ids: Any, values: Any
) -> None:
    if field.kind == CATEGORY:
        _encode_category(tables, field, column, start, stop, ids, values)
    elif field.kind == CATEGORIES:
        for row in range(start, stop):
            _encode_list(tables, field, column, row, ids, values)
    elif field.kind == VECTOR:
        for row in range(start, stop):
            _encode_vector(tables.edges, field, column, row, ids, values)
    else:
        _encode_numbers(tables.edges, field, column, start, stop, ids, values)


@kernel
def encode(address: int, batch: int, places: Any, ids: Any, values: Any) -> None:
    """`address` is that of pinned `Tables`. Field i is column `places[i]` of the batch."""
    tables = _pinned_tables(address)
    for first in range(0, len(ids), _TILE_ROWS):
        last = min(first + _TILE_ROWS, len(ids))
        for index in range(len(places)):
            column = arrow.child(batch, places[index])
            _encode_field(tables, tables.fields[index], column, first, last, ids, values)


@kernel_with_gil
def encode_lists(address: int, every: int, none: int, ids: Any, values: Any) -> bool:
    """As `encode`, from a list that holds each field's list. A single cell stands for every row.

    `every` and `none` are the addresses of that list and of None. False if a list is of another form.
    """
    tables = _pinned_tables(address)
    for first in range(0, len(ids), _TILE_ROWS):
        last = min(first + _TILE_ROWS, len(ids))
        for index in range(len(tables.fields)):
            field, (column, _, size) = tables.fields[index], lists.members(lists.Column(every, none), index)
            if size != 1 and size != len(ids):
                lists.clear_error()
                return False
            _encode_field(tables, field, column, first, min(last, size), ids, values)
            _repeat_first_row(field, max(first, min(last, size)), last, ids, values)
    return not lists.clear_error()


@kernel
def merge_counts(keys: Any, counts: Any, arrivals: Any, merged_keys: Any, merged_counts: Any) -> int:
    """Count sorted `arrivals` into sorted, distinct `keys`. Returns the size of the result."""
    old = new = size = 0
    while old < len(keys) or new < len(arrivals):
        if new == len(arrivals) or (old < len(keys) and keys[old] <= arrivals[new]):
            key, count = keys[old], counts[old]
            old += 1
        else:
            key, count = arrivals[new], 0
        while new < len(arrivals) and arrivals[new] == key:
            count += 1
            new += 1
        merged_keys[size], merged_counts[size] = key, count
        size += 1
    return size
