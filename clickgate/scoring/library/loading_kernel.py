"""Loads a bundle's file, checks it, and matches the caller's names to its inputs and objectives."""

from typing import Any

import numpy as np

from clickgate.ingestion.values.cells_kernel import byte
from clickgate.runtime.native import libc
from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import address_of, on_stack, read, write
from clickgate.runtime.native.vectors import WIDTH
from clickgate.scoring.library import layout_kernel as layout
from clickgate.scoring.library.layout_kernel import HEADER_BYTES, NOT_HELD, Status, bundle_at, checksum

CALLS = 256
"""The calls that can run at the same moment. Each has scratch space of its own."""
AT_BASE, AT_SIZE, AT_ROOT, AT_SCRATCH, AT_SCRATCH_BYTES, AT_SOURCES, AT_OUTPUTS, _WORDS = range(8)
"""The words that describe a loaded bundle."""
_LAYOUT = layout.layout_of(WIDTH)


@inline
def word(address: int, index: int) -> int:
    return read(address, index, np.int64)


@inline
def _check_header(header: int, length: int, size: int) -> int:
    """`length` bytes of the header could be read, of a file of `size` bytes."""
    if length < 8 or word(header, layout.AT_MAGIC) != layout.MAGIC:
        return Status.NOT_A_BUNDLE.value
    if length < HEADER_BYTES:
        return Status.DAMAGED.value
    if word(header, layout.AT_FORMAT) > layout.FORMAT:
        return Status.NEWER.value
    if word(header, layout.AT_FORMAT) != layout.FORMAT or word(header, layout.AT_LAYOUT) != _LAYOUT:
        return Status.OTHER_LIBRARY.value
    is_whole = word(header, layout.AT_SIZE) == size and size % HEADER_BYTES == 0
    return Status.OK.value if is_whole else Status.DAMAGED.value


@inline
def _map(path: int, file: int, loaded: int) -> int:
    """A file that this process may write could be overwritten under its readers, so that one is copied."""
    header, size = address_of(on_stack(HEADER_BYTES, np.uint8)), libc.lseek(file, 0, libc.FROM_THE_END)
    length = libc.pread(file, header, HEADER_BYTES, 0)
    status = _check_header(header, length, size) if length >= 0 else Status.CANNOT_READ.value
    if status:
        return status
    is_copied = libc.access(path, libc.MAY_WRITE) == 0
    base = libc.mmap(
        0, size, libc.READ_AND_WRITE, libc.ZEROS if is_copied else libc.PRIVATE, -1 if is_copied else file, 0
    )
    if base == libc.FAILED:
        return Status.NO_MEMORY.value
    write(loaded, AT_BASE, base)
    write(loaded, AT_SIZE, size)
    done = 0 if is_copied else size
    while done < size and length > 0:
        length = libc.pread(file, base + done, size - done, done)
        done += length
    is_sound = checksum(base, size) == word(header, layout.AT_CHECKSUM)
    return Status.OK.value if is_sound else Status.DAMAGED.value


@inline
def _folded(address: int) -> int:
    code = byte(address)
    return ord("_") if code == ord(" ") or code == ord("-") else code + 32 * (ord("A") <= code <= ord("Z"))


@inline
def _is_alike(first: int, second: int) -> bool:
    """Whether two names are equal but for the case of ASCII letters, and for spaces and hyphens."""
    while _folded(first) == _folded(second):
        if byte(first) == 0:
            return True
        first, second = first + 1, second + 1
    return False


@inline
def _place_among(records: Any, base: int, name: int) -> int:
    for place in range(len(records)):
        if libc.strcmp(base + records[place].name, name) == 0:
            return place
    return -1


@inline
def _match(loaded: int, columns: int, column_count: int, objectives: int, objective_count: int) -> None:
    base, sources = word(loaded, AT_BASE), word(loaded, AT_SOURCES)
    bundle = bundle_at(word(loaded, AT_ROOT))
    for index in range(len(bundle.inputs)):
        own, found = bundle.inputs[index], -1
        for place in range(column_count * (own.held_length == NOT_HELD)):
            exact = _place_among(bundle.inputs, base, word(columns, place))
            if exact == index or (
                exact < 0 and found < 0 and _is_alike(base + own.name, word(columns, place))
            ):
                found = place
        write(sources, index, found)
    for place in range(objective_count):
        write(word(loaded, AT_OUTPUTS), place, _place_among(bundle.objectives, base, word(objectives, place)))


@outline
def load(
    loaded: int, path: int, columns: int, column_count: int, objectives: int, objective_count: int
) -> int:
    """Fill in what `new_loaded` gave, and return a status. After a failure it must still be unloaded."""
    file = libc.open_file(path, libc.READ_ONLY)
    if file < 0:
        return Status.CANNOT_READ.value
    status = _map(path, file, loaded)
    libc.close(file)
    if status:
        return status
    base = word(loaded, AT_BASE)
    for index in range(word(base, layout.AT_ADDRESS_COUNT)):
        place = base + word(base + word(base, layout.AT_ADDRESSES), index)
        write(place, 0, base + word(place, 0))
    write(loaded, AT_ROOT, base + word(base, layout.AT_ROOT))
    bundle = bundle_at(word(loaded, AT_ROOT))
    scratch = libc.mmap(0, CALLS * bundle.scratch.size, libc.READ_AND_WRITE, libc.ZEROS, -1, 0)
    write(loaded, AT_SCRATCH, 0 if scratch == libc.FAILED else scratch)
    write(loaded, AT_SCRATCH_BYTES, CALLS * bundle.scratch.size)
    write(loaded, AT_SOURCES, libc.calloc(len(bundle.inputs), 8))
    write(loaded, AT_OUTPUTS, libc.calloc(max(objective_count, 1), 8))
    if not (word(loaded, AT_SCRATCH) and word(loaded, AT_SOURCES) and word(loaded, AT_OUTPUTS)):
        return Status.NO_MEMORY.value
    _match(loaded, columns, column_count, objectives, objective_count)
    for index in range(len(bundle.inputs)):
        if word(word(loaded, AT_SOURCES), index) >= 0:
            return Status.OK.value
    return Status.NO_SUCH_COLUMNS.value


@inline
def new_loaded() -> int:
    return libc.calloc(_WORDS, 8)


@outline
def unload(loaded: int) -> None:
    if loaded:
        for address, size in ((AT_BASE, AT_SIZE), (AT_SCRATCH, AT_SCRATCH_BYTES)):
            if word(loaded, address):
                libc.munmap(word(loaded, address), word(loaded, size))
        libc.free(word(loaded, AT_SOURCES))
        libc.free(word(loaded, AT_OUTPUTS))
        libc.free(loaded)
