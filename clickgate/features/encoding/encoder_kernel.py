"""The native loops of the encoder: cells, wherever they lie, to feature ids."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native import arrow, cells, flat, lists
from clickgate.runtime.native.hashing import hash_text, hash_texts, scale_to
from clickgate.runtime.native.jit import inline, kernel, kernel_with_gil
from clickgate.runtime.native.memory import at, on_stack, prefetch, put, reinterpret
from clickgate.runtime.native.pinning import reader_of
from clickgate.runtime.native.vectors import WIDTH, leading_below, load, store, zeros

# Model files hold these numbers. Of a cell with more values than its field has slots, LAST_CATEGORIES reads
# the last ones. Training always chooses it, but stored models may have FIRST_CATEGORIES. A HISTORY has the
# ids of the field that it lists, newest first, and owns only its "unknown" and its "missing".
BUCKETED, LOG_SQUARED, CATEGORY, FIRST_CATEGORIES, VECTOR, LAST_CATEGORIES, HISTORY = range(7)
# A field's ids begin with these two; its own values follow.
UNKNOWN, MISSING, RESERVED_IDS = 0, 1, 2

_FIELD_MEMBERS = "kind first_id first_slot slots start size directory listed"
FIELD = np.dtype([(name, np.int64) for name in _FIELD_MEMBERS.split()])
"""`start` and `size` place a field in `keys` or `edges`, and `directory` in that array. `listed` is the place
of the field that a history lists, and otherwise -1."""

_KEY_SCAN, _EDGE_SCAN = 4, 2 * WIDTH
"""How many keys or edges are compared at once."""
SPARE = 32
"""Entries at the end of `keys` and of `edges`, for the comparisons to run into."""
_TILE_ROWS = 64
"""Rows encoded together: one bit each of a word says which cells are present."""
END_OF_KEYS = np.uint64(2**64 - 1)
LARGEST_VALUE = 10.0
"""Of a vector's number, once scaled: ten times the length of a typical vector."""


class Tables(NamedTuple):
    fields: NDArray[np.void]
    keys: NDArray[np.uint64]
    """The hashes of each field's values, sorted, and then END_OF_KEYS."""
    directory: NDArray[np.uint32]
    """For each of a field's equal ranges of hashes, and one more, where its keys begin."""
    edges: NDArray[np.float64]
    """Each field's upper bucket edges, rising, the last infinite; or the scale of each number of a vector."""


TABLES = numba.typeof(Tables(np.empty(0, FIELD), np.empty(0, np.uint64), np.empty(0, np.uint32), np.empty(0)))
_pinned_tables = reader_of(TABLES)


@inline
def find_key(keys: Any, place: int, start: int, hashed: np.uint64) -> int:
    """The id within its field, whose keys begin at `start`. Those before `place` are smaller."""
    while at(keys, place) < hashed:
        place += 1
    return ((at(keys, place) == hashed) & (hashed != END_OF_KEYS)) * (RESERVED_IDS + place - start)


@inline
def _category_id(tables: Tables, field: Any, hashed: np.uint64) -> int:
    place = np.int64(at(tables.directory, field.directory + scale_to(hashed, field.size)))
    return field.first_id + find_key(tables.keys, place, field.start, hashed)


@inline
def _log_squared(number: float) -> float:
    return number if abs(number) <= 2 else math.copysign(math.floor(math.log(abs(number)) ** 2), number)


@inline
def _write_ids(field: Any, own: Any, present: np.uint64, start: int, count: int, ids: Any) -> None:
    """`own` are ids within the field, and `present` has a bit for each."""
    first_id, slot = field.first_id, start * ids.shape[1] + field.first_slot
    for row in range(count):
        own[row] = first_id + (own[row] if (present >> np.uint64(row)) & np.uint64(1) else MISSING)
    for row in range(count):
        put(ids, slot + row * ids.shape[1], own[row])


@inline
def _encode_numbers(
    edges: Any, field: Any, column: cells.Column, start: int, stop: int, ids: Any, values: Any
) -> None:
    """A binary search, and then a scan. The last edge is infinite, so no other field's is counted."""
    numbers, places = on_stack(_TILE_ROWS, np.float64), on_stack(_TILE_ROWS, np.int64)
    count, first, size = stop - start, field.start, field.size
    present = cells.presence(column, start, count)
    for row in range(count):
        numbers[row], places[row] = cells.number(column, start + row, np.float64), first
    while size > _EDGE_SCAN:
        half = size >> 1
        for row in range(count):
            places[row] += half * (at(edges, places[row] + half - 1) < numbers[row])
        size -= half
    for row in range(count):
        places[row] += leading_below(edges, places[row], numbers[row], _EDGE_SCAN)
    for row in range(count):
        places[row] = RESERVED_IDS + places[row] - first if abs(numbers[row]) < math.inf else MISSING
    _write_ids(field, places, present, start, count, ids)
    for row in range(count * (field.kind == LOG_SQUARED)):
        if places[row] != field.first_id + MISSING:
            put(values, (start + row) * ids.shape[1] + field.first_slot, _log_squared(numbers[row]))


@inline
def _encode_category(
    tables: Tables, field: Any, column: cells.Column, start: int, stop: int, ids: Any
) -> None:
    """In sweeps: the CPU overlaps many short steps, and each sweep starts the fetches of the next."""
    hashes, places = on_stack(_TILE_ROWS, np.uint64), on_stack(_TILE_ROWS, np.int64)
    count, first, size, directory = stop - start, field.start, field.size, field.directory
    present = cells.presence(column, start, count)
    hash_texts(column, start, count, hashes)
    for row in range(count):
        places[row] = directory + scale_to(hashes[row], size)
    for row in range(count):
        places[row] = at(tables.directory, places[row])
        prefetch(tables.keys, places[row])
    for row in range(count):
        places[row] += leading_below(tables.keys, places[row], hashes[row], _KEY_SCAN)
    for row in range(count):
        places[row] = find_key(tables.keys, places[row], first, hashes[row])
    _write_ids(field, places, present, start, count, ids)


@inline
def _first_id(tables: Tables, field: Any, column: cells.Column) -> int:
    """Of a category or a bucket in the first row. For one cell, sweeps take longer to start than to run."""
    if not cells.present(column, 0):
        return field.first_id + MISSING
    if field.kind == CATEGORY:
        return _category_id(tables, field, hash_text(column, 0))
    number, place = cells.number(column, 0, np.float64), field.start
    while place + _EDGE_SCAN < field.start + field.size and at(tables.edges, place + _EDGE_SCAN) < number:
        place += _EDGE_SCAN
    place += leading_below(tables.edges, place, number, _EDGE_SCAN)
    return field.first_id + (RESERVED_IDS + place - field.start if abs(number) < math.inf else MISSING)


@inline
def _finish_list(field: Any, slot: int, count: int, ids: Any, values: Any) -> None:
    """Pad the `count` ids from `slot` on, and give them equal values. An empty list is one missing value."""
    for spare in range(count, field.slots):
        put(ids, slot + spare, field.first_id + MISSING)
    count = max(count, 1)
    for place in range(field.slots):
        put(values, slot + place, 1 / count if place < count else 0.0)


@inline
def _encode_list(tables: Any, field: Any, column: cells.Column, row: int, ids: Any, values: Any) -> None:
    slot, count = row * ids.shape[1] + field.first_slot, 0
    texts, first, last = cells.members(column, row)
    if field.kind == LAST_CATEGORIES and last - first > field.slots:
        start, found = last, 0
        while start > first and found < field.slots:
            start -= 1
            found += cells.present(texts, start)
        first = start
    for item in range(first, last):
        if count == field.slots:
            break
        if cells.present(texts, item):
            put(ids, slot + count, _category_id(tables, field, hash_text(texts, item)))
            count += 1
    _finish_list(field, slot, count, ids, values)


@inline
def _encode_history(tables: Any, field: Any, column: cells.Column, row: int, ids: Any, values: Any) -> None:
    slot, count, listed = row * ids.shape[1] + field.first_slot, 0, tables.fields[field.listed]
    texts, first, item = cells.members(column, row)
    while item > first and count < field.slots:
        item -= 1
        if cells.present(texts, item):
            found = _category_id(tables, listed, hash_text(texts, item))
            put(ids, slot + count, field.first_id + UNKNOWN if found == listed.first_id + UNKNOWN else found)
            count += 1
    _finish_list(field, slot, count, ids, values)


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
def _copy_words(array: Any, source: int, target: int, count: int) -> None:
    """Copy at least WIDTH elements of four bytes. The last vector overlaps the one before it."""
    words, like = reinterpret(array, np.float32), zeros(WIDTH)
    for step in range(0, count, WIDTH):
        place = min(step, count - WIDTH)
        store(words, target + place, load(words, source + place, like))


@inline
def _repeat_first_row(field: Any, start: int, stop: int, ids: Any, values: Any) -> None:
    first, slots, stride = field.first_slot, field.slots, ids.shape[1]
    if slots >= WIDTH:
        for row in range(start, stop):
            _copy_words(ids, first, row * stride + first, slots)
            _copy_words(values, first, row * stride + first, slots)
        return
    for slot in range(first, first + slots):
        feature, value = at(ids, slot), at(values, slot)
        for row in range(start, stop):
            put(ids, row * stride + slot, feature)
        for row in range(start, start if value == 1 else stop):
            put(values, row * stride + slot, value)


@inline
def _start_tile(first: int, last: int, values: Any) -> None:
    """Most values are 1, so fields write only the others."""
    for slot in range(first * values.shape[1], last * values.shape[1]):
        put(values, slot, 1.0)


@inline
def _encode_field(
    tables: Any, field: Any, column: cells.Column, start: int, stop: int, ids: Any, values: Any
) -> None:
    if field.kind == CATEGORY:
        _encode_category(tables, field, column, start, stop, ids)
    elif field.kind == LAST_CATEGORIES or field.kind == FIRST_CATEGORIES:
        for row in range(start, stop):
            _encode_list(tables, field, column, row, ids, values)
    elif field.kind == HISTORY:
        for row in range(start, stop):
            _encode_history(tables, field, column, row, ids, values)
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
        _start_tile(first, last, values)
        for index in range(len(places)):
            field, column = tables.fields[index], arrow.child(batch, places[index])
            arrow.fetch_ahead(column, last, _TILE_ROWS, arrow.VIEW_BYTES if field.kind == CATEGORY else 8)
            _encode_field(tables, field, column, first, last, ids, values)


@kernel_with_gil
def encode_lists(address: int, every: int, none: int, ids: Any, values: Any) -> bool:
    """As `encode`, from a list that holds each field's list. A single cell stands for every row.

    `every` and `none` are the addresses of that list and of None. False if a list is of another form.
    """
    tables = _pinned_tables(address)
    for first in range(0, len(ids), _TILE_ROWS):
        last = min(first + _TILE_ROWS, len(ids))
        _start_tile(first, last, values)
        for index in range(len(tables.fields)):
            field, (column, _, size) = tables.fields[index], lists.members(lists.Column(every, none), index)
            if size != 1 and size != len(ids):
                lists.clear_error()
                return False
            if first == 0 and size == 1 and (field.kind == CATEGORY or field.kind == BUCKETED):
                put(ids, field.first_slot, _first_id(tables, field, column))
            elif first < size:
                _encode_field(tables, field, column, first, min(last, size), ids, values)
            _repeat_first_row(field, max(first, min(last, size)), last, ids, values)
    return not lists.clear_error()


@inline
def encode_tile(address: int, batch: flat.Batch, rows: int, is_first: bool, ids: Any, values: Any) -> None:
    """As `encode`, for up to 64 of a call's rows at a time, each time into the same `ids` and `values`.

    A column that all rows share is encoded with the first tile only.
    """
    tables = _pinned_tables(address)
    if is_first:
        _start_tile(0, len(ids), values)
    for index in range(len(tables.fields)):
        field, column = tables.fields[index], flat.child(batch, index)
        count = rows if column.stride else np.int64(is_first)
        if count == 0:
            continue
        for row in range(count * (field.kind == LOG_SQUARED)):
            put(values, row * ids.shape[1] + field.first_slot, 1.0)
        if count == 1 and (field.kind == CATEGORY or field.kind == BUCKETED):
            put(ids, field.first_slot, _first_id(tables, field, column))
        else:
            _encode_field(tables, field, column, 0, count, ids, values)
        if not column.stride:
            _repeat_first_row(field, 1, len(ids), ids, values)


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
