"""The candidate's attention over a history, as `models/attention.py` defines it, with 2 as the base.

A row that has the history of the row before it finds the items' embeddings gathered already. So the
candidates of one request gather them once, and a block of them takes one lane each.
"""

from typing import Any

import numpy as np

from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import at, put
from clickgate.runtime.native.vectors import WIDTH, exp2, fma, larger, load, splat, store, total, zeros
from clickgate.scoring.table_kernel import BLOCK, PackedTable, table_row

_WHOLE_MEMBERS = "first_slot slots size candidate target stride items shares vector"
HISTORY = np.dtype([*((name, np.int32) for name in _WHOLE_MEMBERS.split()), ("sharpness", np.float32)])
"""`size` is the length of an embedding. `candidate` and `target` are where the listed field's and the
history's own begin among the inputs. `items`, `shares` and `vector` are starts in the activations: of a row
of `stride` numbers for each slot and one more, of a block's shares of those, and of one more such row."""
_LOWEST = np.float32(-1e30)


@inline
def _repeats(history: Any, ids: Any, first_row: int, end: int) -> bool:
    """Whether each of these rows has the history of the row before it."""
    differences, stride = np.int32(0), ids.shape[1]
    for slot in range(first_row * stride + history.first_slot, end * stride, stride):
        for age in range(history.slots):
            differences |= at(ids, slot + age) ^ at(ids, slot + age - stride)
        if differences:
            return False
    return True


@inline
def _gather(table: PackedTable, history: Any, ids: Any, values: Any, row: int, activations: Any) -> int:
    """Have the embeddings of the row's items in the activations, and return how many items it has."""
    slot, count = row * ids.shape[1] + history.first_slot, 0
    while count < history.slots and at(values, slot + count) != 0:
        count += 1
    for age in range(0 if row and _repeats(history, ids, row, row + 1) else count):
        for column in range(0, history.size, WIDTH):
            cells = table_row(table, at(ids, slot + age), column)
            place = history.items + age * history.stride + column
            store(activations, place, cells * load(table.scales, column, cells))
    return count


@inline
def _attend_row(history: Any, recency: Any, count: int, activations: Any, lane: int, step: int) -> None:
    """The row's inputs begin at `lane`, and lie `step` apart."""
    like, size, vector, shares = zeros(WIDTH), history.size, history.vector, history.shares
    for d in range(history.stride):
        put(
            activations,
            vector + d,
            at(activations, (history.candidate + d) * step + lane) if d < size else 0.0,
        )
    highest = _LOWEST
    for age in range(count):
        products, item = like, history.items + age * history.stride
        for d in range(0, size, WIDTH):
            products = fma(load(activations, item + d, like), load(activations, vector + d, like), products)
        logit = history.sharpness * total(products) + at(recency, history.first_slot + age)
        put(activations, shares + age, logit)
        highest = max(highest, logit)
    store(activations, shares + count, splat(_LOWEST, like))
    sums = like
    for place in range(shares, shares + count, WIDTH):
        share = exp2(load(activations, place, like) - splat(highest, like))
        store(activations, place, share)
        sums = sums + share
    for d in range(0, size, WIDTH):
        mixed = like
        for age in range(count):
            cells = load(activations, history.items + age * history.stride + d, like)
            mixed = fma(splat(at(activations, shares + age), like), cells, mixed)
        store(activations, vector + d, mixed / splat(total(sums), like))
    for d in range(size):
        put(activations, (history.target + d) * step + lane, at(activations, vector + d))


@inline
def _attend_together(history: Any, recency: Any, count: int, activations: Any) -> None:
    """For a block whose rows have one history. Two sums run side by side, and a last odd one is dropped."""
    like, size, stride, shares = zeros(BLOCK), history.size, history.stride, history.shares
    candidate, items, highest = history.candidate * BLOCK, history.items, splat(_LOWEST, like)
    for age in range(0, count, 2):
        even, odd, item = like, like, items + age * stride
        for d in range(size):
            own = load(activations, candidate + d * BLOCK, like)
            even = fma(splat(at(activations, item + d), like), own, even)
            odd = fma(splat(at(activations, item + stride + d), like), own, odd)
        store(activations, shares + age * BLOCK, even)
        store(activations, shares + (age + 1) * BLOCK, odd)
    for age in range(count):
        likeness, term = load(activations, shares + age * BLOCK, like), at(recency, history.first_slot + age)
        logit = fma(splat(history.sharpness, like), likeness, splat(term, like))
        store(activations, shares + age * BLOCK, logit)
        highest = larger(highest, logit)
    sums = like
    for place in range(shares, shares + count * BLOCK, BLOCK):
        share = exp2(load(activations, place, like) - highest)
        store(activations, place, share)
        sums = sums + share
    scale = splat(np.float32(1), like) / sums
    for d in range(0, size, 2):
        even, odd = like, like
        for age in range(count):
            share, item = load(activations, shares + age * BLOCK, like), items + age * stride + d
            even = fma(splat(at(activations, item), like), share, even)
            odd = fma(splat(at(activations, item + 1), like), share, odd)
        store(activations, (history.target + d) * BLOCK, even * scale)
        if d + 1 < size:
            store(activations, (history.target + d + 1) * BLOCK, odd * scale)


@outline
def attend(
    table: PackedTable,
    history: Any,
    recency: Any,
    ids: Any,
    values: Any,
    row: int,
    step: int,
    activations: Any,
) -> None:
    """Write the history's embedding among the inputs: of one row if `step` is 1, and otherwise of a block."""
    rows = min(step, len(ids) - row)
    is_shared = step == BLOCK and _repeats(history, ids, row + 1, row + rows)
    for lane in range(1 if is_shared else rows):
        count = _gather(table, history, ids, values, row + lane, activations)
        if is_shared:
            _attend_together(history, recency, count, activations)
        else:
            _attend_row(history, recency, count, activations, lane, step)
