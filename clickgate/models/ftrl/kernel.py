"""FTRL-Proximal for a factorization machine. Each coordinate keeps z and r = sqrt(n). With gradient g:

    z <- z + g - w (sqrt(r^2 + g^2) - r) / alpha        r <- sqrt(r^2 + g^2)
    w = 0 if |z| <= l1, else -(z - sign(z) l1) / (l2 + (beta + r) / alpha)

A feature's embedding and linear weight are the lanes of one vector, and each lane has its own rates.

A category that has no weight, because it is new or L1 removed it, takes its field's "unknown" weight. That
one learns by Adagrad, row by row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native.hashing import GOLDEN, mix
from clickgate.runtime.native.jit import inline, kernel, outline
from clickgate.runtime.native.memory import at, prefetch, put, reinterpret
from clickgate.runtime.native.vectors import (
    WIDTH,
    fma,
    larger,
    load,
    load_first,
    root,
    smaller,
    splat,
    store,
    store_first,
    total,
    zeros,
)

# The rows of `Machine.rates`. FLOOR is l2 + beta / alpha.
INVERSE_ALPHA, FLOOR, L1, IS_EMBEDDING, IS_LINEAR = range(5)
EPOCHS_A_HALF_LIFE = 16
"""Forgetting goes in steps this fine, and reaches a feature when it is next read."""
_UNKNOWN_ALPHA, _UNKNOWN_BETA = 0.3, 20.0
"""Where values are seldom new, the large beta keeps a few early rows from setting the "unknown" weight."""
_LARGEST_FACTOR = 1e4
_KEYS_AHEAD = 64
_STARTED = -1
"""Takes the place of a feature's count once it has an embedding."""


class Machine(NamedTuple):
    cells: NDArray[np.float32]
    """[features, 2 width + 2]: z, r, the times seen and, as an int32, the last epoch."""
    bias: NDArray[np.float64]
    """z, r and the last epoch of w0, which has the linear rates but no penalty."""
    unknown: NDArray[np.float64]
    """[fields, 2]: each field's "unknown" weight, and its r."""
    category_fields: NDArray[np.int64]
    width: int
    slots: NDArray[np.uint32]
    """Each feature's slot. Features are numbered as they are met, which keeps frequent ones together."""
    rates: NDArray[np.float32]
    """[5, lanes]"""
    alpha: float
    beta: float
    min_count: int
    start: float
    seed: np.uint64
    regression: bool


class Examples(NamedTuple):
    starts: NDArray[np.int64]
    field_starts: NDArray[np.int32]
    features: NDArray[np.uint32]
    values: NDArray[np.float32]
    targets: NDArray[np.float32]
    """0 or 1, or the standardised value."""
    weights: NDArray[np.float32]
    epochs: NDArray[np.int32]
    is_first_pass: bool


class Scratch(NamedTuple):
    """One thread's. `lanes` is `width` in whole vectors."""

    sums: NDArray[np.float32]
    """[lanes]: over a row, of w x."""
    weights: NDArray[np.float32]
    """[a row's features, lanes]"""
    unknowns: NDArray[np.float64]
    """[fields]: how many of a row's categories have no weight."""
    pending_cells: NDArray[np.int64]
    """A hash table of the cells that a batch has met; -1 where empty. Its size is a power of two."""
    pending: NDArray[np.float32]
    """[as many, lanes]: their summed gradients."""


@inline
def _rate(machine: Machine, which: int, column: int) -> Any:
    return load(machine.rates, which * machine.rates.shape[1] + column, zeros(WIDTH))


@inline
def _cell(machine: Machine, rows: Examples, place: int) -> int:
    return np.int64(at(rows.features, place)) * machine.cells.shape[1]


@inline
def _state(machine: Machine, cell: int, column: int) -> tuple[Any, Any]:
    count, like = machine.width - column, zeros(WIDTH)
    z = load_first(machine.cells, cell + column, count, like)
    return z, load_first(machine.cells, cell + machine.width + column, count, like)


@inline
def _weight(machine: Machine, column: int, z: Any, r: Any) -> Any:
    l1 = _rate(machine, L1, column)
    excess = smaller(l1, larger(zeros(WIDTH) - l1, z)) - z
    return excess / fma(r, _rate(machine, INVERSE_ALPHA, column), _rate(machine, FLOOR, column))


@inline
def _step(machine: Machine, cell: int, column: int, z: Any, r: Any, weight: Any, gradient: Any) -> None:
    grown = root(fma(gradient, gradient, r * r))
    z = fma(weight, (r - grown) * _rate(machine, INVERSE_ALPHA, column), z + gradient)
    store_first(machine.cells, cell + column, machine.width - column, z)
    store_first(machine.cells, cell + machine.width + column, machine.width - column, grown)


@inline
def _faded(epochs: float) -> float:
    """What z and r are multiplied by: n halves each half-life, and a well-known weight stays where it is."""
    return math.exp(-math.log(2) * max(epochs, 0) / (2 * EPOCHS_A_HALF_LIFE))


@outline
def _fade(machine: Machine, cell: int, epochs: int) -> None:
    kept = _faded(epochs)
    for place in range(cell, cell + 2 * machine.width):
        value = at(machine.cells, place) * kept
        put(machine.cells, place, value if abs(value) > 1e-18 else 0.0)  # Subnormal squares are slow.


@outline
def _start_embedding(machine: Machine, cell: int) -> None:
    """Zero embeddings have no gradient, so z starts where the closed form gives a uniform random weight."""
    slot = at(machine.slots, cell // machine.cells.shape[1])
    for lane in range(machine.width - 1):
        bits = mix(machine.seed + np.uint64(slot * machine.width + lane) * GOLDEN)
        weight = (np.int64(bits >> np.uint64(40)) / 2**23 - 1) * math.sqrt(3) * machine.start
        z = -weight * machine.rates[FLOOR, lane] - math.copysign(machine.rates[L1, lane], weight)
        put(machine.cells, cell + lane, z)


@inline
def _meet(machine: Machine, rows: Examples, row: int) -> None:
    """Bring a row's features up to date, and start fetching the next row's."""
    stamps, epoch = reinterpret(machine.cells, np.int32), at(rows.epochs, row)
    start, stop = at(rows.starts, row), at(rows.starts, row + 1)
    for place in range(start, stop):
        ahead = _cell(machine, rows, min(place + stop - start, len(rows.features) - 1))
        prefetch(machine.cells, ahead)
        prefetch(machine.cells, ahead + 2 * machine.width + 1)
        cell = _cell(machine, rows, place)
        count = cell + 2 * machine.width
        if at(stamps, count + 1) < epoch:
            _fade(machine, cell, epoch - at(stamps, count + 1))
            put(stamps, count + 1, epoch)
        seen = at(machine.cells, count)
        if rows.is_first_pass and seen != _STARTED:
            put(machine.cells, count, seen + 1 if seen + 1 < machine.min_count else _STARTED)
            if seen + 1 >= machine.min_count:
                _start_embedding(machine, cell)
    if machine.bias[2] < epoch:
        kept = _faded(epoch - machine.bias[2])
        machine.bias[0], machine.bias[1], machine.bias[2] = (
            machine.bias[0] * kept,
            machine.bias[1] * kept,
            epoch,
        )
        for field in range(len(machine.unknown)):
            machine.unknown[field, 1] *= kept


@inline
def _bias(machine: Machine) -> float:
    return -machine.bias[0] * machine.alpha / (machine.beta + machine.bias[1])


@inline
def _step_bias(machine: Machine, gradient: float) -> None:
    r = machine.bias[1]
    grown = math.sqrt(r * r + gradient * gradient)
    machine.bias[0] += gradient - _bias(machine) * (grown - r) / machine.alpha
    machine.bias[1] = grown


@inline
def _unknown_terms(machine: Machine, rows: Examples, row: int, scratch: Scratch) -> float:
    """Call it once the row's weights are in `scratch`."""
    lanes, terms = len(scratch.sums), 0.0
    for index in range(len(machine.category_fields)):
        field, count = at(machine.category_fields, index), 0
        for step in range(rows.field_starts[row, field], rows.field_starts[row, field + 1]):
            lane = machine.width - 1  # the linear weight, which is the likeliest to be set
            while lane >= 0 and at(scratch.weights, step * lanes + lane) == 0:
                lane -= 1
            count += lane < 0
        put(scratch.unknowns, field, count)
        terms += count * machine.unknown[field, 0]
    return terms


@inline
def _step_unknown(machine: Machine, scratch: Scratch, factor: float) -> None:
    for index in range(len(machine.category_fields)):
        field = at(machine.category_fields, index)
        gradient = factor * at(scratch.unknowns, field)
        if gradient != 0:
            weight, r = machine.unknown[field, 0], machine.unknown[field, 1]
            grown = math.sqrt(r * r + gradient * gradient)
            step = _UNKNOWN_ALPHA * gradient / (_UNKNOWN_BETA + grown)
            machine.unknown[field, 0], machine.unknown[field, 1] = weight - step, grown


@inline
def _forward(machine: Machine, rows: Examples, row: int, scratch: Scratch) -> float:
    like, lanes = zeros(WIDTH), len(scratch.sums)
    start, stop, logit = at(rows.starts, row), at(rows.starts, row + 1), like
    for column in range(0, lanes, WIDTH):
        sums = products = like
        for place in range(start, stop):
            z, r = _state(machine, _cell(machine, rows, place), column)
            weight = _weight(machine, column, z, r)
            store(scratch.weights, (place - start) * lanes + column, weight)
            term = weight * splat(at(rows.values, place), like)
            products, sums = fma(term, sums, products), sums + term
        store(scratch.sums, column, sums)
        logit = fma(_rate(machine, IS_EMBEDDING, column), products, logit)
        logit = fma(_rate(machine, IS_LINEAR, column), sums, logit)
    return _bias(machine) + total(logit) + _unknown_terms(machine, rows, row, scratch)


@inline
def _factor(machine: Machine, rows: Examples, row: int, logit: float) -> float:
    """The loss's derivative by the logit."""
    target = at(rows.targets, row)
    slope = 2 * (logit - target) if machine.regression else 1 / (1 + math.exp(-logit)) - target
    return min(max(slope * at(rows.weights, row), -_LARGEST_FACTOR), _LARGEST_FACTOR)


@inline
def _gradient(machine: Machine, cell: int, column: int, weight: Any, sums: Any, x: Any, factor: Any) -> Any:
    """factor x in the linear lane; factor x (sums - w x) in the embedding's, once it has one."""
    started = np.float32(at(machine.cells, cell + 2 * machine.width) == _STARTED)
    others = (sums - weight * splat(x, sums)) * _rate(machine, IS_EMBEDDING, column)
    return fma(splat(started, sums), others, _rate(machine, IS_LINEAR, column)) * splat(factor * x, sums)


@inline
def _pending_entry(scratch: Scratch, cell: int) -> int:
    last = len(scratch.pending_cells) - 1
    entry = np.int64(mix(np.uint64(cell)) >> np.uint64(1)) & last
    while at(scratch.pending_cells, entry) != cell and at(scratch.pending_cells, entry) >= 0:
        entry = (entry + 1) & last
    put(scratch.pending_cells, entry, cell)
    return entry  # type: ignore[return-value]


@inline
def _backward(
    machine: Machine, rows: Examples, row: int, scratch: Scratch, factor: Any, batched: bool
) -> None:
    like, lanes, start = zeros(WIDTH), len(scratch.sums), at(rows.starts, row)
    for column in range(0, lanes, WIDTH):
        sums = load(scratch.sums, column, like)
        for place in range(start, at(rows.starts, row + 1)):
            cell = _cell(machine, rows, place)
            weight = load(scratch.weights, (place - start) * lanes + column, like)
            gradient = _gradient(machine, cell, column, weight, sums, at(rows.values, place), factor)
            if batched:
                entry = _pending_entry(scratch, cell) * lanes + column
                store(scratch.pending, entry, load(scratch.pending, entry, like) + gradient)
            else:
                z, r = _state(machine, cell, column)
                _step(machine, cell, column, z, r, weight, gradient)


@outline
def _apply_pending(machine: Machine, scratch: Scratch) -> None:
    like, lanes = zeros(WIDTH), len(scratch.sums)
    for entry in range(len(scratch.pending_cells)):
        cell = at(scratch.pending_cells, entry)
        if cell < 0:
            continue
        for column in range(0, lanes, WIDTH):
            z, r = _state(machine, cell, column)
            gradient = load(scratch.pending, entry * lanes + column, like)
            _step(machine, cell, column, z, r, _weight(machine, column, z, r), gradient)
            store(scratch.pending, entry * lanes + column, like)
        put(scratch.pending_cells, entry, -1)


@kernel
def number_features(keys: Any, shift: np.uint64, numbers: Any, slots: Any, count: int, features: Any) -> int:
    """A key's slot is its top bits; `numbers` holds each slot's feature plus one. Returns the new count."""
    for place in range(len(keys)):
        prefetch(numbers, np.int64(at(keys, min(place + _KEYS_AHEAD, len(keys) - 1)) >> shift))
        slot = np.int64(at(keys, place) >> shift)
        if not at(numbers, slot):
            put(slots, count, slot)
            count += 1
            put(numbers, slot, count)
        put(features, place, at(numbers, slot) - 1)
    return count


@kernel
def learn(machine: Machine, rows: Examples, batch_rows: int, scratch: Scratch, logits: Any) -> None:
    """Score each row into `logits`, then learn from it.

    A batch's gradients are summed. That is the same as averaging them with beta, l1 and l2 divided by
    `batch_rows`, so one set of rates suits both modes.
    """
    for first in range(0, len(logits), batch_rows):
        bias_gradient = 0.0
        for row in range(first, min(first + batch_rows, len(logits))):
            _meet(machine, rows, row)
            logit = _forward(machine, rows, row, scratch)
            put(logits, row, logit)
            factor = _factor(machine, rows, row, logit)
            bias_gradient += factor
            _step_unknown(machine, scratch, factor)
            _backward(machine, rows, row, scratch, np.float32(factor), batch_rows > 1)
        _step_bias(machine, bias_gradient)
        if batch_rows > 1:
            _apply_pending(machine, scratch)


@kernel
def export(machine: Machine, features: Any, epoch: int, weights: Any) -> float:
    """Fill `weights`, [features, width], as of `epoch`, and return w0. The state is left as it is."""
    stamps = reinterpret(machine.cells, np.int32)
    for index in range(len(features)):
        cell = features[index] * machine.cells.shape[1]
        kept = splat(_faded(epoch - at(stamps, cell + 2 * machine.width + 1)), zeros(WIDTH))
        for column in range(0, machine.width, WIDTH):
            z, r = _state(machine, cell, column)
            weight = _weight(machine, column, z * kept, r * kept)
            store_first(weights, index * machine.width + column, machine.width - column, weight)
    return _bias(machine)
