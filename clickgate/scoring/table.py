"""The table of a compiled model: one row a feature, its embedding and then its linear weight.

A mostly zero table is packed: a bit for each row that holds anything, a bit for each cell of those rows,
and the cells that are not zero. It stays packed in memory.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clickgate.runtime.native.memory import aligned_zeros
from clickgate.runtime.native.vectors import WIDEST
from clickgate.scoring.file import Tensors, require
from clickgate.scoring.table_kernel import (
    FLOAT16,
    FLOAT32,
    INT8,
    NO_BITMAP,
    PACKED,
    RUN_WORDS,
    WORD_BITS,
    Bitmap,
    PackedTable,
)

_KINDS = {"float32": FLOAT32, "float16": FLOAT16, "int8": INT8}
_PACKED_BITS_A_CELL = 64 / WORD_BITS


def quantise(table: NDArray[np.float32], precision: str) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """The cells to store, and the scale of each column."""
    if precision not in _KINDS:
        raise ValueError(f"precision must be one of {', '.join(_KINDS)}")
    scales = np.ones(table.shape[1], np.float32)
    if precision == "int8":
        # Scales of 16 significant bits make 127 * scale exact, so quantising twice changes nothing.
        fraction, exponent = np.frexp(np.abs(table).max(axis=0, initial=1e-30) / np.float32(127))
        scales = np.ldexp(np.round(fraction * 2**16), exponent - 16).astype(np.float32)
        return np.rint(table / scales).astype(np.int8), scales
    limit = np.finfo(precision).max
    return np.clip(table, -limit, limit).astype(precision), scales


def as_float16(numbers: NDArray[np.floating]) -> NDArray[np.float16]:
    return np.minimum(numbers, np.finfo(np.float16).max).astype(np.float16)


def to_tensors(table: NDArray[np.float32], precision: str, *, always_packed: bool = False) -> Tensors:
    cells, scales = quantise(table, precision)
    filled = cells != 0
    rows = filled.any(axis=1)
    packed_bytes = filled.sum() * cells.itemsize + rows.sum() * cells.shape[1] * _PACKED_BITS_A_CELL / 8
    # Unpacking takes time, so it has to halve the size.
    if packed_bytes >= cells.nbytes / 2 and not always_packed:
        return {"scales": scales, "cells": cells}
    return {
        "scales": scales,
        "cells": cells[filled],
        "filled_rows": np.packbits(rows, bitorder="little"),
        "filled_cells": np.packbits(filled[rows], bitorder="little"),
    }


def from_tensors(tensors: Tensors, features: int) -> PackedTable:
    stored, width = tensors["cells"], len(tensors["scales"])
    kind = _KINDS[stored.dtype.name]
    rows = cells = NO_BITMAP
    if "filled_rows" in tensors:
        kind += PACKED
        rows, filled_rows = _ranked(tensors["filled_rows"], features)
        cells, filled_cells = _ranked(tensors["filled_cells"], filled_rows * width)
        require(stored.size == filled_cells, "the packed table")
    else:
        require(stored.shape == (features, width), "the table")
    # A vector load runs past the end of the last row.
    padded, scales = aligned_zeros(stored.size + WIDEST, stored.dtype), aligned_zeros(width + WIDEST)
    padded[: stored.size], scales[:width] = stored.reshape(-1), tensors["scales"]
    return PackedTable(
        kind,
        width,
        0 if kind >= PACKED else width * stored.itemsize,
        padded.view(np.int8),
        scales,
        rows,
        cells,
    )


def unpacked(tensors: Tensors, features: int) -> NDArray[Any]:
    """[features, width], in the stored type and not yet scaled."""
    if "filled_rows" not in tensors:
        return tensors["cells"]
    rows = np.unpackbits(tensors["filled_rows"], count=features, bitorder="little").view(bool)
    filled = np.zeros((features, len(tensors["scales"])), bool)
    cells = np.unpackbits(tensors["filled_cells"], count=rows.sum() * filled.shape[1], bitorder="little")
    filled[rows] = cells.reshape(-1, filled.shape[1])
    whole = np.zeros(filled.shape, tensors["cells"].dtype)
    whole[filled] = tensors["cells"]
    return whole


def resident_bytes(table: PackedTable) -> int:
    parts = table.cells, table.scales, table.small_rows, *table.filled_rows, *table.filled_cells
    return sum(part.nbytes for part in parts)


def _ranked(bits: NDArray[np.uint8], length: int) -> tuple[Bitmap, int]:
    """The bits as a bitmap that can count the ones before any place, and the number of all its ones."""
    require(bits.dtype == np.uint8 and len(bits) == (length + 7) // 8, "a bitmap of the table")
    firsts = np.arange(0, length + 2 * WORD_BITS, WORD_BITS, dtype=np.uint64)  # `rank` reads a word ahead
    spans = sliding_window_view(np.pad(bits, (0, 24)), 8)[firsts // 8].view(np.uint64).reshape(-1)
    words = spans >> firsts % 8 & 2**WORD_BITS - 1
    ones = np.bitwise_count(words).astype(np.int64)
    before = np.cumsum(ones) - ones
    runs = before[::RUN_WORDS].copy()
    within_run = before - np.repeat(runs, RUN_WORDS)[: len(words)]
    return Bitmap(words | within_run.astype(np.uint64) << np.uint64(WORD_BITS), runs), int(ones.sum())
