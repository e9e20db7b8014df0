"""Scores one call's rows, a tile at a time: read the values, look features up, encode, and run the model."""

import math
from typing import NamedTuple

import numpy as np

from clickgate.features.encoding import encoder_kernel, hashing_kernel
from clickgate.objectives.clicks import LARGEST_LOGIT
from clickgate.runtime.native import flat, libc
from clickgate.runtime.native.flat import CELL_BYTES, MISSING
from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import address_of, array_at, pointer_to, read, write
from clickgate.scoring import hashed_kernel, network_kernel
from clickgate.scoring.library.layout_kernel import (
    NOT_HELD,
    TILE_ROWS,
    VERSION_BYTES,
    Status,
    bundle_at,
    machine_at,
)
from clickgate.scoring.library.lookup_kernel import input_of, look_up
from clickgate.scoring.library.reading_kernel import is_overflown, read_column

COLUMN_BYTES = 24
"""The size of a `clickgate_column`, whose words are its texts, its numbers and its count."""
_AT_COUNT = 2
_AT_AGE, _AT_UNREADABLE, _AT_DEGRADED = range(2, 5)
"""The words of a `clickgate_result` after its version."""


class Call(NamedTuple):
    root: int
    base: int
    scratch: int
    columns: int
    """The caller's `clickgate_column`s."""
    sources: int
    """For each input, a word with the place of the caller's column for it, or -1."""
    outputs: int
    """For each score that the caller wants of a row, a word with its objective's place, or -1."""
    output_count: int
    rows: int
    scores: int
    result: int


@inline
def _given(call: Call, index: int) -> tuple[int, int]:
    """The address of the caller's column for an input, and how many values that has."""
    place = read(call.sources, index, np.int64)
    column = call.columns + place * COLUMN_BYTES
    return column, read(column, _AT_COUNT, np.int64) if place >= 0 else 0


@inline
def _batch(call: Call) -> flat.Batch:
    return flat.Batch(call.scratch + bundle_at(call.root).scratch.columns, call.base)


@inline
def _arena(call: Call) -> int:
    return call.scratch + bundle_at(call.root).scratch.arena


@inline
def _differ_by_row(call: Call, index: int) -> None:
    cells = call.scratch + bundle_at(call.root).scratch.tile + index * TILE_ROWS * CELL_BYTES
    flat.put(_batch(call).columns + index * CELL_BYTES, (cells, CELL_BYTES))


@inline
def _add(call: Call, word: int, count: int) -> None:
    write(call.result, word, read(call.result, word, np.int64) + count)


@inline
def _read_context(call: Call, now: int) -> None:
    """Read and look up what all rows share, and mark the other inputs as differing by row."""
    bundle, batch, arena = bundle_at(call.root), _batch(call), _arena(call)
    flat.put(arena, (arena + CELL_BYTES, arena + bundle.scratch.arena_bytes))
    for index in range(len(bundle.inputs)):
        cell, own = call.scratch + bundle.scratch.context + index * CELL_BYTES, bundle.inputs[index]
        column, count = _given(call, index)
        flat.put(batch.columns + index * CELL_BYTES, (cell, 0))
        flat.put(cell, (0, MISSING) if own.held_length == NOT_HELD else (own.held, own.held_length))
        if count == 1:
            _add(call, _AT_UNREADABLE, read_column(call.root, call.base, arena, index, column, 0, 1, cell))
        elif count:
            _differ_by_row(call, index)
    for index in range(len(bundle.views)):
        view, strides = bundle.views[index], 0
        for place in range(view.keys + view.fields):
            strides += flat.child(batch, input_of(bundle, view, place)).stride
        for place in range(view.keys, view.keys + view.fields * (strides > 0)):
            _differ_by_row(call, input_of(bundle, view, place))
        if not strides and look_up(call.root, index, batch, arena, 1, now):
            write(call.result, _AT_DEGRADED, 1)


@inline
def _read_tile(call: Call, first: int, rows: int, now: int) -> int:
    """Returns how many of the values were unreadable."""
    bundle, batch, arena, unreadable = bundle_at(call.root), _batch(call), _arena(call), 0
    for index in range(len(bundle.inputs)):
        cells, (column, count) = flat.child(batch, index), _given(call, index)
        if count > 1:
            unreadable += read_column(call.root, call.base, arena, index, column, first, rows, cells.address)
        elif cells.stride:
            shared = flat.get(call.scratch + bundle.scratch.context + index * CELL_BYTES)
            for row in range(rows):
                flat.put(cells.address + row * CELL_BYTES, shared)
    for index in range(len(bundle.views)):
        view = bundle.views[index]
        differs = flat.child(batch, input_of(bundle, view, view.keys)).stride > 0
        if differs and look_up(call.root, index, batch, arena, rows, now):
            write(call.result, _AT_DEGRADED, 1)
    return unreadable


@outline
def _run_network(root: int, scratch: int, batch: flat.Batch, rows: int, room: int, is_first: bool) -> None:
    """`room` is the most rows that a tile of this call has."""
    bundle = bundle_at(root)
    parts, shape = bundle.scratch, (room, bundle.scratch.slots)
    ids = array_at(scratch + parts.ids, shape, np.int32)
    values = array_at(scratch + parts.values, shape, np.float32)
    activations = array_at(scratch + parts.activations, (parts.activation_count,), np.float32)
    encoder_kernel.encode_tile(bundle.encoder, batch, rows, is_first, ids, values)
    logits = pointer_to(scratch + parts.logits, np.float32)
    network_kernel.score_rows(
        bundle.engine,
        activations,
        array_at(scratch + parts.ids, (rows, parts.slots), np.int32),
        values,
        logits,
        True,
    )


@outline
def _run_machine(root: int, scratch: int, batch: flat.Batch, rows: int) -> bool:
    """Returns whether there was room for the rows' features."""
    machine, parts = machine_at(bundle_at(root).engine), bundle_at(root).scratch
    hashed = hashing_kernel.Hashed(
        array_at(scratch + parts.starts, (rows + 1,), np.int64),
        array_at(scratch + parts.ids, (parts.slots,), np.uint64),
        array_at(scratch + parts.values, (parts.slots,), np.float32),
        array_at(scratch + parts.field_starts, (rows, len(machine.places) + 1), np.int32),
    )
    # The activations hold zeros, then the last row's sums, and then the hashes of a tile's categories.
    zeros, sums, spare = (
        pointer_to(scratch + parts.activations, np.float32),
        pointer_to(scratch + parts.activations + 2 * machine.masks.size, np.float32),
        pointer_to(scratch + parts.activations + 4 * machine.masks.size, np.uint64),
    )
    hashing_kernel.hash_rows(machine.recipe, batch, machine.places, 0, rows, spare, hashed)
    if hashed.starts[rows] > parts.slots:
        return False
    logits, shift = array_at(scratch + parts.logits, (rows,), np.float32), np.uint64(machine.shift)
    hashed_kernel.score(machine.table, shift, machine.masks, machine.unknown, hashed, zeros, sums, logits)
    return True


@inline
def _write_scores(call: Call, first: int, rows: int) -> None:
    bundle, offset, scale = bundle_at(call.root), 0.0, 1.0
    if not bundle.encoder:
        offset, scale = machine_at(bundle.engine).offset, machine_at(bundle.engine).scale
    for output in range(call.output_count):
        place = read(call.outputs, output, np.int64)
        objective = bundle.objectives[max(place, 0)]
        for row in range(rows):
            score = offset + scale * read(
                call.scratch + bundle.scratch.logits, max(place, 0) * rows + row, np.float32
            )
            if objective.is_probability:
                score = 1 / (1 + math.exp(-min(max(score, -LARGEST_LOGIT), LARGEST_LOGIT)))
            score = max(score, objective.lowest) if place >= 0 else math.nan
            write(call.scores, (first + row) * call.output_count + output, score)
        if place < 0:
            write(call.result, _AT_DEGRADED, 1)


@inline
def score_call(call: Call) -> int:
    bundle, arena, now = bundle_at(call.root), _arena(call), libc.time(0)
    libc.memcpy(call.result, address_of(bundle.version), VERSION_BYTES)
    write(call.result, _AT_AGE, now - bundle.written)
    flat.put(call.result + 8 * _AT_UNREADABLE, (0, 0))
    _read_context(call, now)
    first, after_context = 0, read(arena, 0, np.int64)
    room = size = min(call.rows, TILE_ROWS)
    while first < call.rows:
        rows = min(size, call.rows - first)
        write(arena, 0, after_context)
        unreadable = _read_tile(call, first, rows, now)
        fits = not is_overflown(arena)
        if fits and bundle.encoder:
            _run_network(call.root, call.scratch, _batch(call), rows, room, first == 0)
        elif fits:
            fits = _run_machine(call.root, call.scratch, _batch(call), rows)
        if fits:
            _write_scores(call, first, rows)
            _add(call, _AT_UNREADABLE, unreadable)
            first += rows
        elif rows == 1:
            return Status.TOO_LARGE.value
        else:
            size = rows // 2
    return Status.OK.value
