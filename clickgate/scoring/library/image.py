"""Builds a bundle's bytes: arrays, cells, and tuples in the form in which a kernel reads them."""

from typing import Any

import numba
import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clickgate.runtime.native.flat import CELL_BYTES, MISSING, SHORT_BYTES
from clickgate.scoring.library import layout_kernel as layout
from clickgate.scoring.library.layout_kernel import HEADER_BYTES

Cells = NDArray[np.int64]
"""[rows, 2], as `flat` describes them."""


class Address(int):
    """A place in the bundle that loading turns into an address."""


class Image:
    def __init__(self) -> None:
        self._content, self._addresses = bytearray(HEADER_BYTES), list[int]()

    def add(self, content: NDArray[Any] | bytes) -> int:
        """Append it on a cache line of its own with zeros behind it, and return its place."""
        place = len(self._content)
        self._content += content if isinstance(content, bytes) else content.tobytes()
        self._content += bytes(HEADER_BYTES - len(self._content) % HEADER_BYTES)
        return place

    def add_tuple(self, value: tuple[Any, ...], kind: numba.types.Type) -> Address:
        """Append a tuple of numbers, arrays and such tuples, for `pinning.reader_of(kind)` to read."""
        if numba.typeof(_with_plain_integers(value)) != kind:
            raise TypeError(f"A kernel would read {numba.typeof(value)} as {kind}.")
        words = self._words(value)
        place = self.add(np.array(words, np.int64))
        self._addresses += (
            place + 8 * index for index, word in enumerate(words) if isinstance(word, Address)
        )
        return Address(place)

    def cells(self, values: pl.Series) -> Cells:
        """The cells of a conformed column. What they point to is appended."""
        if isinstance(values.dtype, pl.List):
            counts = values.list.len().fill_null(0).to_numpy().astype(np.int64)
            members = pl.Series(values.to_arrow().flatten(), dtype=values.dtype.inner)
            parts = members.struct.unnest() if isinstance(members.dtype, pl.Struct) else [members]
            first = self.add(np.stack([self.cells(part) for part in parts], axis=1))
            width = CELL_BYTES * (2 if isinstance(members.dtype, pl.Struct) else 1)
            words, lengths = first + (np.cumsum(counts) - counts) * width, counts
        elif values.dtype == pl.String:
            words, lengths = self._texts(values)
        else:
            words, lengths = (
                values.cast(pl.Float64).fill_null(0).to_numpy().view(np.int64),
                np.zeros(len(values), np.int64),
            )
        return np.stack([words, np.where(values.is_null().to_numpy(), MISSING, lengths)], axis=1)

    def finish(self, root: Address, lanes: int) -> bytearray:
        addresses = self.add(np.array(self._addresses, np.int64))
        content = self._content
        header = np.frombuffer(content, np.int64, HEADER_BYTES // 8)
        header[:] = (
            layout.MAGIC,
            layout.FORMAT,
            layout.layout_of(lanes),
            len(content),
            0,
            root,
            addresses,
            len(self._addresses),
        )
        header[layout.AT_CHECKSUM] = layout.checksum(header.ctypes.data, len(content))
        return content

    def _texts(self, values: pl.Series) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lengths = values.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
        joined, starts = values.str.join("").item().encode(), np.cumsum(lengths) - lengths
        shifted = sliding_window_view(np.frombuffer(joined + bytes(SHORT_BYTES), np.uint8), SHORT_BYTES)
        is_long = lengths > SHORT_BYTES
        first = self.add(joined) if is_long.any() else 0
        return np.where(is_long, first + starts, shifted[starts].view(np.int64).reshape(-1)), lengths

    def _words(self, value: Any) -> list[int]:
        """numba gives an array two words for its owner, its size, item size, data, shape and strides."""
        if isinstance(value, tuple):
            return [word for member in value for word in self._words(member)]
        if isinstance(value, np.ndarray):
            return [0, 0, value.size, value.itemsize, Address(self.add(value)), *value.shape, *value.strides]
        return [np.float64(value).view(np.int64).item() if isinstance(value, float) else value]


def _with_plain_integers(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_with_plain_integers, value))
    return int(value) if isinstance(value, Address) else value
