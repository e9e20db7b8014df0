"""Scores a factorization machine over hashed features, in O(nk): each term meets the sum of those before."""

from typing import Any

import numpy as np

from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.memory import at, put, reinterpret
from clickgate.runtime.native.vectors import WIDTH, fma, load, splat, store, total, zeros
from clickgate.scoring.table_kernel import PackedTable, packed_row, rank


@inline
def _unknowns(table: PackedTable, shift: np.uint64, hashed: Any, row: int, field: int) -> int:
    """How many of a cell's features have no weight."""
    count = 0
    for step in range(hashed.field_starts[row, field], hashed.field_starts[row, field + 1]):
        _, filled = rank(table.filled_rows, np.int64(at(hashed.keys, at(hashed.starts, row) + step) >> shift))
        count += not filled & np.uint64(1)
    return count


@kernel
def score(
    table: PackedTable,
    shift: np.uint64,
    masks: Any,
    unknown: Any,
    hashed: Any,
    before: Any,
    after: Any,
    logits: Any,
) -> None:
    """`masks[0]` is 1 in the lanes of the embedding, and `masks[1]` in that of the linear weight.

    Each row's sum of terms starts at `before`: that of features which all rows share, or zeros. The last
    row's is left in `after`.
    """
    like, cells = zeros(WIDTH), reinterpret(table.cells, np.float32)
    for row in range(len(logits)):
        logit = like
        for column in range(0, table.width, WIDTH):
            sums, products = load(before, column, like), like
            for place in range(at(hashed.starts, row), at(hashed.starts, row + 1)):
                weights = packed_row(table, cells, np.int64(at(hashed.keys, place) >> shift), column)
                term = weights * splat(at(hashed.values, place), like)
                products, sums = fma(term, sums, products), sums + term
            store(after, column, sums)
            logit = fma(load(masks, column, like), products, logit)
            logit = fma(load(masks, masks.shape[1] + column, like), sums, logit)
        output = total(logit)
        for field in range(len(unknown)):
            weight = at(unknown, field)
            if weight != 0:
                output += weight * np.float32(_unknowns(table, shift, hashed, row, field))
        put(logits, row, output)


@kernel
def count_unknown(table: PackedTable, shift: np.uint64, hashed: Any, counts: Any) -> None:
    """Add to each field's count the share of its features that have no weight, for each row."""
    for row in range(len(hashed.field_starts)):
        for field in range(len(counts)):
            features = hashed.field_starts[row, field + 1] - hashed.field_starts[row, field]
            counts[field] += _unknowns(table, shift, hashed, row, field) / max(features, 1)
