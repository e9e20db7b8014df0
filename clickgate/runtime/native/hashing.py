"""The 64-bit hash of a category. Stored models depend on it: it must never change.

h = mix(length + GOLDEN); then h = mix(h xor word) for each little-endian 8 bytes of the UTF-8 text,
the last word padded with zeros. `mix` is the finaliser of SplitMix64.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.runtime.native import arrow, cells
from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.memory import read

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def _hash_short(word: np.uint64, length: int) -> np.uint64:
    hashed, unused = mix(np.uint64(length) + GOLDEN), np.uint64(-8 * length & 63)
    return mix(hashed ^ (word << unused >> unused)) if length else hashed


@inline
def hash_text(column: cells.Column, row: int) -> np.uint64:
    address, length = cells.text(column, row)
    if length <= 8:
        return _hash_short(read(address, 0, np.uint64), length)
    hashed, whole = mix(np.uint64(length) + GOLDEN), (length - 1) >> 3
    for word in range(whole):
        hashed = mix(hashed ^ read(address, word, np.uint64))
    # The last word is read so that it ends where the text does.
    return mix(hashed ^ (read(address + length - 8, 0, np.uint64) >> np.uint64(64 * whole + 64 - 8 * length)))


@inline
def hash_texts(column: cells.Column, first: int, count: int, hashes: Any) -> None:
    """`hash_text` of `count` cells, a vector at a time where they are short. A null hashes to anything."""
    longest = 0
    for row in range(count):
        word, length = cells.first_word(column, first + row)
        hashes[row], longest = _hash_short(word, length), max(longest, length)
    for row in range(count * (longest > 8)):
        if cells.present(column, first + row):
            hashes[row] = hash_text(column, first + row)


@inline
def scale_to(hashed: np.uint64, size: int) -> int:
    """A place in [0, size) that rises with the hash; size is below 2^32."""
    return np.int64(((hashed >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _hash_column(batch: int, hashes: NDArray[np.uint64]) -> None:
    hash_texts(arrow.child(batch, 0), 0, len(hashes), hashes)


def hash_strings(strings: pl.Series) -> NDArray[np.uint64]:
    """The hashes of the strings that are not null."""
    frame = strings.cast(pl.String).drop_nulls().to_frame()
    hashes = np.empty(frame.height, np.uint64)
    for batch, first, rows in arrow.batches(frame):
        _hash_column(batch, hashes[first : first + rows])
    return hashes
