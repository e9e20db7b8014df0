"""The native loop of feature hashing: cells to (key, value) pairs, row by row."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native import arrow, cells
from clickgate.runtime.native.hashing import GOLDEN, hash_text, hash_texts, mix
from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.memory import at, float_bits, on_stack, put

NUMBER, CATEGORY, CATEGORIES, PAIRS = range(4)
MOST_COMBINATIONS = 256
"""Of one cross in one row. Only multi-valued fields give more than one."""
LARGEST_VALUE = 1e6
"""Sparse values are cut off here, so that no square of a gradient overflows."""

TILE_ROWS = 64
"""Rows whose categories are hashed together: one bit each of a word says which cells are present."""

_MISSING, _ZERO = np.uint64(1), np.uint64(2)


class Recipe(NamedTuple):
    kinds: NDArray[np.int64]
    seeds: NDArray[np.uint64]
    """The hash of each field's name."""
    knots_per_doubling: NDArray[np.int64]
    """For each field."""
    cross_starts: NDArray[np.int64]
    cross_fields: NDArray[np.int64]


class Hashed(NamedTuple):
    """Row r's features are `keys` and `values` from `starts[r]` to `starts[r + 1]`."""

    starts: NDArray[np.int64]
    keys: NDArray[np.uint64]
    values: NDArray[np.float32]
    field_starts: NDArray[np.int32]
    """[rows, fields + 1]: where each field's features begin within its row, and then the crosses'."""


@inline
def _emit(out: Hashed, place: int, key: np.uint64, value: float) -> int:
    """Counts on when there is no room, so that the caller learns how much it takes."""
    if place < len(out.keys):
        put(out.keys, place, key)
        put(out.values, place, value)
    return place + 1


@inline
def _emit_number(out: Hashed, place: int, seed: np.uint64, number: float, knots: int) -> int:
    """The nearer knot comes first. Knots divide each doubling evenly, so the float's own bits find them."""
    bits = float_bits(number)
    fraction = (bits & (2**52 - 1)) * 2.0**-52 * knots
    below = (bits >> 52) * knots + int(fraction)
    share = fraction - int(fraction)
    upper = share > 0.5
    place = _emit(out, place, mix(seed ^ np.uint64(below + upper) * GOLDEN), max(share, 1 - share))
    _emit(out, place, mix(seed ^ np.uint64(below + 1 - upper) * GOLDEN), min(share, 1 - share))
    return place + (share > 0)


@inline
def _emit_cell(recipe: Recipe, out: Hashed, place: int, field: int, column: cells.Column, row: int) -> int:
    kind, seed, first = at(recipe.kinds, field), at(recipe.seeds, field), place
    if kind == NUMBER:
        number = cells.number(column, row, np.float64)
        if cells.present(column, row) and math.isfinite(number):
            if number == 0:
                return _emit(out, place, mix(seed ^ _ZERO), 1.0)
            return _emit_number(out, place, seed, number, at(recipe.knots_per_doubling, field))
    elif kind == CATEGORIES:
        texts, start, stop = cells.members(column, row)
        for item in range(start, stop):
            if cells.present(texts, item):
                place = _emit(out, place, mix(seed ^ hash_text(texts, item)), 1.0)
    else:
        return _emit_pairs(out, place, seed, column, row)
    return place if place > first else _emit(out, place, mix(seed ^ _MISSING), 1.0)


@inline
def _emit_pairs(out: Hashed, place: int, seed: np.uint64, column: cells.Column, row: int) -> int:
    pairs, names, values, start, stop = cells.pairs(column, row)
    for item in range(start, stop):
        if cells.present(pairs, item) and cells.present(names, item) and cells.present(values, item):
            value = cells.number(values, item, np.float32)
            if value != 0 and math.isfinite(value):
                value = min(max(value, -LARGEST_VALUE), LARGEST_VALUE)
                place = _emit(out, place, mix(seed ^ hash_text(names, item)), value)
    return place


@inline
def _emit_cross(recipe: Recipe, out: Hashed, place: int, cross: int, row: int) -> int:
    for combination in range(MOST_COMBINATIONS):
        key, rest = GOLDEN, combination
        for member in range(recipe.cross_starts[cross], recipe.cross_starts[cross + 1]):
            field = recipe.cross_fields[member]
            start, stop = out.field_starts[row, field], out.field_starts[row, field + 1]
            choices = stop - start if recipe.kinds[field] == CATEGORIES else 1
            key = mix(key ^ at(out.keys, min(out.starts[row] + start + rest % choices, len(out.keys) - 1)))
            rest //= choices
        if rest:
            break
        place = _emit(out, place, key, 1.0)
    return place


@inline
def _start_tile(
    recipe: Recipe, batch: cells.Batch, columns: Any, first: int, count: int, categories: Any
) -> None:
    """Put the key of each categorical cell into `categories`, and start fetching the next tile."""
    hashes = on_stack(TILE_ROWS, np.uint64)
    for field in range(len(columns)):
        column, is_category = cells.child(batch, at(columns, field)), at(recipe.kinds, field) == CATEGORY
        cells.fetch_ahead(column, first + count, TILE_ROWS, arrow.VIEW_BYTES if is_category else 8)
        if is_category:
            present, seed = cells.presence(column, first, count), at(recipe.seeds, field)
            hash_texts(column, first, count, hashes)
            for row in range(count):
                hashed = hashes[row] if (present >> np.uint64(row)) & np.uint64(1) else _MISSING
                put(categories, field * TILE_ROWS + row, mix(seed ^ hashed))


@kernel
def hash_rows(
    recipe: Recipe, batch: cells.Batch, columns: Any, first: int, rows: int, categories: Any, out: Hashed
) -> None:
    """Hash the batch into `out`, from row `first` on. Field i is column `columns[i]` of the batch.

    `categories` is scratch space, [fields, TILE_ROWS].
    """
    fields, place = len(columns), out.starts[first]
    for row in range(first, first + rows):
        start, in_tile = place, (row - first) % TILE_ROWS
        if in_tile == 0:
            _start_tile(recipe, batch, columns, row - first, min(TILE_ROWS, first + rows - row), categories)
        for field in range(fields):
            put(out.field_starts, row * (fields + 1) + field, place - start)
            if at(recipe.kinds, field) == CATEGORY:
                place = _emit(out, place, at(categories, field * TILE_ROWS + in_tile), 1.0)
            else:
                column = cells.child(batch, at(columns, field))
                place = _emit_cell(recipe, out, place, field, column, row - first)
        put(out.field_starts, row * (fields + 1) + fields, place - start)
        for cross in range(len(recipe.cross_starts) - 1):
            place = _emit_cross(recipe, out, place, cross, row)
        put(out.starts, row + 1, place)
