"""A replica is one file with all that the online store holds of a view.

The service's workers map it, so they share its memory and find any key without a round trip. It is an Arrow
file of the keys' hashes, in rising order, and of each entry's cells in MessagePack. The last row holds the
entry of a key that the store lacks.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from clickgate.features import replica_kernel as native
from clickgate.features.encoding.encoder import directory_of
from clickgate.features.encoding.encoder_kernel import END_OF_KEYS
from clickgate.features.store import Entry, blank
from clickgate.features.tables.contents import REPLICA_SUFFIX, replica_folder
from clickgate.features.tables.pieces import checksum
from clickgate.features.views import View
from clickgate.runtime.native.hashing import hash_strings
from clickgate.storage.files import Files

_SCHEMA = pa.schema({"hash": pa.uint64(), "entry": pa.large_binary()})
_ARRAY_HEAD_BYTES = 5
_MOST_REPEATED_BYTES = 256 << 10
"""Past this, a key that several rows share is decoded once."""
_decode = msgspec.msgpack.Decoder().decode


class Replica:
    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows, self._hashes = rows, rows["hash"].to_numpy()
        _, starts, entries = rows["entry"].buffers()
        self._starts, self._entries = np.frombuffer(starts, np.int64), np.frombuffer(entries, np.uint8)
        self._directory = directory_of(self._hashes[:-1], 0)
        self._width = len(rows["entry"][-1].as_py()) - len(_packed((math.nan,))) + 1

    @classmethod
    def open(cls, files: Files, path: str) -> Self:
        """Map the file. This raises one of `contents.UNREADABLE` if it is lost or damaged."""
        content = pa.memory_map(str(file := files.local(path))).read_buffer()
        if checksum(memoryview(content)) != file.stem:
            raise ValueError(f"{path} does not hold what was written.")
        return cls(pa.ipc.open_file(content).get_batch(0))

    def cells(self, keys: list[str | None]) -> list[Any]:
        """The cells of each key's entry, one entry after another. A missing or unknown key's is `blank`."""
        places, size = self._find(keys)
        if size <= _MOST_REPEATED_BYTES:
            return self._decoded(places, size)
        distinct = list(dict.fromkeys(keys))
        entries = dict(zip(distinct, self.entries(distinct), strict=True))
        return list(chain.from_iterable(map(entries.__getitem__, keys)))

    def entries(self, keys: Sequence[str | None]) -> list[Entry]:
        cells = iter(self._decoded(*self._find(list(keys))))
        return list(zip(*[cells] * self._width, strict=True))

    def _find(self, keys: list[str | None]) -> tuple[NDArray[np.int64], int]:
        places = np.empty(2 * len(keys), np.int64)
        return places, native.find(id(keys), id(None), self._hashes, self._directory, self._starts, places)

    def _decoded(self, places: NDArray[np.int64], size: int) -> list[Any]:
        joined = np.empty(_ARRAY_HEAD_BYTES + size, np.uint8)
        native.join(self._starts, self._entries, places, self._width, joined)
        return _decode(joined.data)


def rows_of(entries: Mapping[str, Entry]) -> pa.RecordBatch:
    """A replica's rows for the keys that the store has."""
    held = {key: entry for key, entry in entries.items() if not math.isnan(entry[0])}
    hashes = hash_strings(pl.Series(held.keys(), dtype=pl.String))
    return pa.record_batch([hashes, list(map(_packed, held.values()))], _SCHEMA)


def rows_without(replica: Replica, keys: pl.Series) -> pa.RecordBatch:
    """The replica's rows for all keys but these."""
    rows = replica.rows[:-1]
    return rows.filter(~np.isin(rows["hash"].to_numpy(), hash_strings(keys)))


def save(files: Files, view: View, parts: Iterable[pa.RecordBatch]) -> str:
    """Write a replica of these rows, and return its path."""
    absent = pa.record_batch([np.array([END_OF_KEYS]), [_packed(blank(view))]], _SCHEMA)
    rows, written = pa.concat_batches([*parts, absent]).sort_by("hash"), pa.BufferOutputStream()
    with pa.ipc.new_file(written, _SCHEMA) as writer:
        writer.write_batch(rows)
    content = written.getvalue().to_pybytes()
    files.write(path := f"{replica_folder(view)}/{checksum(content)}{REPLICA_SUFFIX}", content)
    return path


def _packed(entry: Entry) -> bytes:
    """The entry's cells, without the head that would make them an array of their own."""
    head_bytes = 1 if len(entry) < 2**4 else 3 if len(entry) < 2**16 else _ARRAY_HEAD_BYTES
    return msgspec.msgpack.encode(entry)[head_bytes:]
