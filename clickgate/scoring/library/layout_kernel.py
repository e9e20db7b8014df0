"""What a bundle holds. It is an image of memory, so the library maps it and reads it where it lies.

It begins with a header, and ends with a list of the words that hold an address. In the file those count from
its first byte, and loading adds where that byte is.
"""

import zlib
from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickgate.features.encoding.encoder_kernel import TABLES
from clickgate.features.encoding.hashing_kernel import Recipe
from clickgate.ingestion.values.cells_kernel import Words, words
from clickgate.runtime.native.hashing import mix
from clickgate.runtime.native.jit import kernel
from clickgate.runtime.native.memory import read
from clickgate.runtime.native.pinning import reader_of
from clickgate.scoring.network_kernel import NETWORK
from clickgate.scoring.table_kernel import NO_BITMAP, PackedTable

MAGIC = int.from_bytes(b"clickgat", "little")
FORMAT = 1
"""Raise it whenever a bundle's contents change their meaning while their types stay the same."""
AT_MAGIC, AT_FORMAT, AT_LAYOUT, AT_SIZE, AT_CHECKSUM, AT_ROOT, AT_ADDRESSES, AT_ADDRESS_COUNT = range(8)
HEADER_BYTES = 64
TILE_ROWS = 64
"""The rows that are read, encoded and scored together."""
VERSION_BYTES = 16
NUMBER, CATEGORY, CATEGORIES, VECTOR, PAIRS, VECTOR_AS_PAIRS = range(6)
NOT_HELD = -2

INPUT = np.dtype(
    [(name, np.int64) for name in ("name", "kind", "separator", "separator_bytes", "held", "held_length")]
)
"""A field or a key. `name` and `separator` are places in the bundle. The last two are its fixed cell."""
OBJECTIVE = np.dtype([("name", np.int64), ("is_probability", np.int64), ("lowest", np.float64)])
VIEW = np.dtype(
    [(name, np.int64) for name in ("first_key", "keys", "fields", "size", "hashes", "directory", "rows")]
    + [(name, np.float64) for name in ("present", "ttl", "expires")]
)
"""A feature view. Its keys and then its fields are in `Bundle.view_inputs`, from `first_key` on.

`hashes`, `directory` and `rows` are places in the bundle. A row has a cell for its stamp and for each field.
`present` is NaN unless the view's clock stands still. By `expires` the values of all keys have expired.
"""


class Status(IntEnum):
    """What the library's functions return. `clickgate.h` lists the same."""

    OK, CANNOT_READ, NOT_A_BUNDLE, NEWER, OTHER_LIBRARY, DAMAGED, NO_MEMORY = range(7)
    CPU_LACKS, NO_SUCH_COLUMNS, NO_SUCH_OBJECTIVE, BAD_ARGUMENT, TOO_LARGE = range(7, 12)


class Scratch(NamedTuple):
    """Where each part of one call's scratch space begins, and the sizes of those that vary."""

    size: int
    columns: int
    """Each input's address and stride, as `flat.Batch` takes them."""
    context: int
    """One cell for each input."""
    tile: int
    """TILE_ROWS cells for each input."""
    arena: int
    """Room for the members of lists."""
    arena_bytes: int
    ids: int
    """The network's ids or FTRL's keys."""
    values: int
    slots: int
    """How many of those a row has in a network, or a tile has room for under FTRL."""
    activations: int
    activation_count: int
    starts: int
    field_starts: int
    logits: int


class Bundle(NamedTuple):
    version: NDArray[np.uint8]
    written: int
    """In seconds since 1970."""
    inputs: NDArray[np.void]
    """The model's fields in its order, and then the other keys."""
    objectives: NDArray[np.void]
    views: NDArray[np.void]
    """Each comes after those that give it a key."""
    view_inputs: NDArray[np.int64]
    respelled: Words
    """As `cells_kernel.category` takes them."""
    blanks: Words
    """The words for no number. The last are `numerals.DASHES`."""
    decimal_mark: int
    """It is 0 without `source.decimal`."""
    reads_brackets: int
    scratch: Scratch
    encoder: int
    """The address of the encoder's `Tables`, or 0 for FTRL."""
    engine: int
    """The address of a `Network` or of a `Machine`."""


class Machine(NamedTuple):
    """What `hashed.HashedEngine` holds."""

    recipe: Recipe
    places: NDArray[np.int64]
    """0, 1, 2 and so on: the fields are the first columns."""
    table: PackedTable
    shift: int
    masks: NDArray[np.float32]
    unknown: NDArray[np.float32]
    offset: float
    scale: float


def _types() -> tuple[numba.types.Type, numba.types.Type]:
    whole, floats, some = np.empty(0, np.int64), np.empty(0, np.float32), words(["a"])
    records = np.empty(0, INPUT), np.empty(0, OBJECTIVE), np.empty(0, VIEW)
    scratch = Scratch(*[0] * len(Scratch._fields))
    bundle = Bundle(np.empty(0, np.uint8), 0, *records, whole, some, some, 0, 0, scratch, 0, 0)
    recipe = Recipe(whole, np.empty(0, np.uint64), whole, whole, whole)
    table = PackedTable(0, 0, 0, np.empty(0, np.int8), floats, NO_BITMAP, NO_BITMAP)
    machine = Machine(recipe, whole, table, 0, np.empty((2, 2), np.float32), floats, 0.0, 0.0)
    return numba.typeof(bundle), numba.typeof(machine)


BUNDLE, MACHINE = _types()
bundle_at, machine_at = reader_of(BUNDLE), reader_of(MACHINE)


def layout_of(lanes: int) -> int:
    """A number that a library and a bundle share if they agree on the types and on the vectors' width."""
    return zlib.crc32(f"{lanes} {BUNDLE} {MACHINE} {TABLES} {NETWORK}".encode())


@kernel
def checksum(address: int, size: int) -> int:
    """Of a bundle's words after the checksum's own. Four sums run side by side, for speed."""
    first = second = third = fourth = np.uint64(size)
    for word in range(AT_CHECKSUM + 1, HEADER_BYTES // 8):
        first = mix(first ^ read(address, word, np.uint64))
    for place in range(address + HEADER_BYTES, address + size, 32):
        first, second = mix(first ^ read(place, 0, np.uint64)), mix(second ^ read(place, 1, np.uint64))
        third, fourth = mix(third ^ read(place, 2, np.uint64)), mix(fourth ^ read(place, 3, np.uint64))
    return np.int64(mix(mix(mix(first) ^ second) ^ third) ^ fourth)  # type: ignore[return-value]
