"""The native loops of a replica: from a request's keys to the bytes of their entries."""

from typing import Any

import numpy as np

from clickgate.features.encoding.encoder_kernel import RESERVED_IDS, find_key
from clickgate.runtime.native import libc, lists
from clickgate.runtime.native.hashing import hash_text, scale_to
from clickgate.runtime.native.jit import kernel_with_gil
from clickgate.runtime.native.memory import LINE_BYTES, address_of, at, pointer_to, prefetch, put


@kernel_with_gil
def find(keys: int, none: int, hashes: Any, directory: Any, starts: Any, places: Any) -> int:
    """Set `places` to each key's entry, or else to the last one. Returns the bytes of those entries.

    `keys` and `none` are the addresses of a list and of None. The second half of `places` is room for the
    hashes. Each sweep starts the fetches of the next.
    """
    column, last, rows = lists.Column(keys, none), len(hashes) - 1, len(places) // 2
    own = pointer_to(address_of(places) + 8 * rows, np.uint64)
    for row in range(rows):
        put(own, row, hash_text(column, row) if lists.present(column, row) else at(hashes, last))
        places[row] = scale_to(at(own, row), last)
        prefetch(directory, places[row])
    for row in range(rows):
        places[row] = at(directory, places[row])
        prefetch(hashes, places[row])
        prefetch(starts, places[row])
    size = 0
    for row in range(rows):
        place = find_key(hashes, places[row], 0, at(own, row)) - RESERVED_IDS
        places[row] = place if place >= 0 else last
        size += at(starts, places[row] + 1) - at(starts, places[row])
    lists.clear_error()
    return size


@kernel_with_gil
def join(starts: Any, entries: Any, places: Any, width: int, joined: Any) -> None:
    """Write the entries that `find` chose into `joined`, as one MessagePack array of all their cells."""
    rows, end = len(places) // 2, 5
    joined[0] = 0xDD
    for place in range(1, end):
        joined[place] = rows * width >> 8 * (end - 1 - place) & 0xFF
    for row in range(rows):
        for place in range(at(starts, places[row]), at(starts, places[row] + 1) + LINE_BYTES - 1, LINE_BYTES):
            prefetch(entries, place)
    for row in range(rows):
        start, stop = at(starts, places[row]), at(starts, places[row] + 1)
        libc.memcpy(address_of(joined) + end, address_of(entries) + start, stop - start)
        end += stop - start
