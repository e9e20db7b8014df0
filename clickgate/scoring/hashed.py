"""The compiled form of FM by FTRL: only its non-zero weights, and the settings that hash rows for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.families import ONLINE_FAMILY
from clickgate.config.ftrl import Hashing
from clickgate.config.schema import Field, Schema
from clickgate.features.encoding.columns import Columns, to_frame
from clickgate.features.encoding.hashing import Hasher
from clickgate.features.encoding.hashing_kernel import MOST_COMBINATIONS
from clickgate.runtime.native.vectors import WIDTH
from clickgate.scoring import file, table
from clickgate.scoring import hashed_kernel as native

_VALUES_AT_ONCE = 200_000
"""The most values of lists that are hashed at once. Meanwhile they take many times their own size."""
_MANY_COPIES = {"categorical": 2_000_000, "multi": 20_000, "vector": 20_000, "sparse": 20_000}
"""A cell that all rows share is hashed only once if its copies would hold so many characters or values."""


@dataclass(frozen=True)
class HashedWeights:
    """The output is offset + scale * (the linear terms + the pairs' terms)."""

    offset: float
    scale: float
    slots: NDArray[np.int64]
    """In rising order."""
    rows: NDArray[np.float32]
    """[slots, k + 1]: the embedding, then the linear weight."""
    unknown: NDArray[np.float64]
    """[fields]: the linear weight of a category that has no row."""
    information: NDArray[np.float32] | None = None
    """[slots]: the sum of the squares of the linear weight's gradients. It is kept if there are items."""


def write_hashed(path: Path, schema: Schema, hashing: Hashing, weights: HashedWeights) -> None:
    kept = weights.rows.any(axis=1)
    packed = dict(table.to_tensors(weights.rows[kept], "float32", always_packed=True))
    del packed["filled_rows"]  # Over every slot, this bitmap would outweigh a list of the few that are used.
    tensors = {
        "hashing": np.frombuffer(hashing.model_dump_json().encode(), np.uint8),
        "output": np.array([weights.offset, weights.scale]),
        "slots": weights.slots[kept].astype(np.uint32),
        "unknown": weights.unknown.astype(np.float32),
        **file.within("table", packed),
    }
    if weights.information is not None and schema.columns.item:
        tensors["information"] = table.as_float16(weights.information[kept])
    file.write(path, file.Header(family=ONLINE_FAMILY, engine="hashed", log_schema=schema), tensors)


def lane_masks(embedding_size: int, width: int = WIDTH) -> NDArray[np.float32]:
    """[2, whole vectors]: ones over the embedding's lanes, and a one at the linear weight's."""
    lanes = np.arange(embedding_size // width * width + width)
    return np.array([lanes < embedding_size, lanes == embedding_size], np.float32)


class HashedEngine:
    vocabulary_bytes = 0
    pair_strengths: NDArray[np.float32] | None = None

    def __init__(self, schema: Schema, tensors: file.Tensors) -> None:
        hashing = Hashing.model_validate_json(tensors["hashing"].tobytes())
        slots, filled_rows = tensors["slots"], np.zeros(2**hashing.bits // 8, np.uint8)
        np.bitwise_or.at(filled_rows, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        self.table = table.from_tensors(
            {**file.section("table", tensors), "filled_rows": filled_rows}, 2**hashing.bits
        )
        file.require(self.table.width and tensors["table.cells"].dtype == np.float32, "the table")
        self._fields, self._slots, self._information = schema.fields, slots, tensors.get("information")
        file.require(self._information is None or len(self._information) == len(slots), "the information")
        self.unknown = tensors["unknown"].astype(np.float32)
        file.require(self.unknown.shape == (len(schema.fields),), "the unknown weights")
        self.hasher, self.shift = Hasher(schema.fields, hashing), np.uint64(64 - hashing.bits)
        # A cached method would refer back to the model, which then only the garbage collector could free.
        self._hasher_of = lru_cache(64)(partial(_hasher_of_some, schema.fields, hashing, self.unknown))
        self._crossed = {name for cross in hashing.crosses for name in cross}
        self._lists = [name for name, kind in schema.fields if kind not in ("numeric", "categorical")]
        self._masks = lane_masks(self.table.width - 1)
        self.offset, self.scale = tensors["output"]
        self.weight_bytes = table.resident_bytes(self.table)

    def logits(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        return self.offset + self.scale * self._outputs(frame, self.hasher, self.unknown)[0]

    def logits_of_columns(self, columns: Columns, rows: int) -> NDArray[np.float64]:
        """A large cell that all rows share is summed once, and each row's terms then meet that sum."""
        own, shared = self._divided(columns, rows)
        if not shared:
            return self.logits(to_frame(columns, self._fields, rows))
        if not own:
            return self.logits(to_frame(shared, self._fields, 1)).repeat(rows)
        fields, hasher, unknown = self._hasher_of(frozenset(shared), False)
        alone, sums = self._outputs(to_frame(shared, fields, 1), hasher, unknown)
        # Each row's output holds the shared linear terms again.
        outputs = np.full(rows, alone[0] - sums @ self._masks[1])
        fields, hasher, unknown = self._hasher_of(frozenset(own), True)
        outputs += self._outputs(to_frame(own, fields, rows), hasher, unknown, sums)[0]
        return self.offset + self.scale * outputs

    def unknown_counts(self, frame: pl.DataFrame) -> dict[str, float]:
        counts = np.zeros(len(self._fields))
        for part in self._parts(frame):
            native.count_unknown(self.table, self.shift, self.hasher.hash(part), counts)
        return {field.name: count for field, count in zip(self._fields, counts.tolist(), strict=True)}

    def information(self, columns: Columns, rows: int) -> NDArray[np.floating]:
        if not len(self._slots):
            return np.zeros(rows)
        fields, hasher, _ = self._hasher_of(frozenset(columns), False)
        slots = (hasher.hash(to_frame(columns, fields, rows)).keys >> self.shift).astype(np.uint32)
        places = np.searchsorted(self._slots, slots).clip(max=len(self._slots) - 1)
        known = np.inf if self._information is None else self._information[places]
        return np.where(self._slots[places] == slots, known, 0.0).reshape(rows, -1).min(axis=1)

    def _outputs(
        self,
        frame: pl.DataFrame,
        hasher: Hasher,
        unknown: NDArray[np.float32],
        before: NDArray[np.float32] | None = None,
    ) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """Each row's output before the offset and the scale, and the sum of the last row's terms."""
        outputs, first = np.empty(frame.height, np.float32), 0
        nothing, after = np.zeros_like(self._masks)
        start = nothing if before is None else before
        for part in self._parts(frame):
            hashed, own = hasher.hash(part), outputs[first : (first := first + part.height)]
            native.score(self.table, self.shift, self._masks, unknown, hashed, start, after, own)
        return outputs.astype(np.float64), after

    def _parts(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        lists = (frame.get_column(name, default=None) for name in self._lists)
        lengths = [own.list.len() for own in lists if own is not None and own.dtype == pl.List]
        if sum(own.sum() for own in lengths) <= _VALUES_AT_ONCE:
            yield frame
            return
        so_far = np.sum([own.fill_null(0).to_numpy() for own in lengths], axis=0, dtype=np.int64).cumsum()
        ends = np.flatnonzero(np.diff(so_far // _VALUES_AT_ONCE)) + 1
        yield from (frame[first:end] for first, end in pairwise([0, *ends.tolist(), frame.height]))

    def _divided(self, columns: Columns, rows: int) -> tuple[Columns, Columns]:
        """The fields to hash for each row, and those to hash once."""
        own: dict[str, Sequence[Any]] = {name: columns.get(name, (None,)) for name, _ in self._fields}
        shared: dict[str, Sequence[Any]] = {}
        for name, kind in self._fields if rows > 1 else ():
            cell = own[name][0] if kind != "numeric" and len(own[name]) == 1 else None
            if cell is None or len(cell) * rows < _MANY_COPIES[kind]:
                continue
            if name not in self._crossed:
                shared[name] = own.pop(name)
            elif kind == "multi" and len(cell) > MOST_COMBINATIONS:  # No cross reads further than that.
                own[name], shared[name] = [cell[:MOST_COMBINATIONS]], [cell[MOST_COMBINATIONS:]]
        return own, shared


def _hasher_of_some(
    every: Sequence[Field],
    hashing: Hashing,
    unknown: NDArray[np.float32],
    names: frozenset[str],
    with_crosses: bool,
) -> tuple[list[Field], Hasher, NDArray[np.float32]]:
    """Some of the fields, with their hasher and their weights for unknown values."""
    places = [place for place, field in enumerate(every) if field.name in names]
    fields = [every[place] for place in places]
    settings = hashing if with_crosses else hashing.model_copy(update={"crosses": ()})
    return fields, Hasher(fields, settings), unknown[places]
