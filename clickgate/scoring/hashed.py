"""The compiled form of FM by FTRL: only its non-zero weights, and the settings that hash rows for it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.families import ONLINE_FAMILY
from clickgate.config.ftrl import Hashing
from clickgate.config.schema import Schema
from clickgate.encoding.columns import Columns, to_frame
from clickgate.encoding.hashing import Hasher
from clickgate.native.vectors import WIDTH
from clickgate.scoring import file, table
from clickgate.scoring import hashed_kernel as native


@dataclass(frozen=True)
class HashedWeights:
    """The output is offset + scale * (the linear terms + the pairs' terms)."""

    offset: float
    scale: float
    slots: NDArray[np.int64]
    """Rising."""
    rows: NDArray[np.float32]
    """[slots, k + 1]: the embedding, then the linear weight."""
    unknown: NDArray[np.float64]
    """[fields]: the linear weight of a category that has no row."""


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
    file.write(path, file.Header(family=ONLINE_FAMILY, engine="hashed", log_schema=schema), tensors)


def lane_masks(embedding_size: int) -> NDArray[np.float32]:
    """[2, whole vectors]: ones over the embedding's lanes, and a one at the linear weight's."""
    lanes = np.arange(embedding_size // WIDTH * WIDTH + WIDTH)
    return np.array([lanes < embedding_size, lanes == embedding_size], np.float32)


class HashedEngine:
    vocabulary_bytes = 0
    pair_strengths: NDArray[np.float32] | None = None

    def __init__(self, schema: Schema, tensors: file.Tensors) -> None:
        hashing = Hashing.model_validate_json(tensors["hashing"].tobytes())
        slots, filled_rows = tensors["slots"], np.zeros(2**hashing.bits // 8, np.uint8)
        np.bitwise_or.at(filled_rows, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        self._table = table.from_tensors(
            {**file.section("table", tensors), "filled_rows": filled_rows}, 2**hashing.bits
        )
        file.require(self._table.width and tensors["table.cells"].dtype == np.float32, "the table")
        self._fields = schema.fields
        self._unknown = tensors.get("unknown", np.zeros(len(schema.fields))).astype(np.float32)
        file.require(self._unknown.shape == (len(schema.fields),), "the unknown weights")
        self._hasher, self._shift = Hasher(schema.fields, hashing), np.uint64(64 - hashing.bits)
        self._masks = lane_masks(self._table.width - 1)
        self._offset, self._scale = tensors["output"]
        self.weight_bytes = table.resident_bytes(self._table)

    def logits(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        logits = np.empty(frame.height, np.float32)
        native.score(self._table, self._shift, self._masks, self._unknown, self._hasher.hash(frame), logits)
        return self._offset + self._scale * logits.astype(np.float64)

    def logits_of_columns(self, columns: Columns, rows: int) -> NDArray[np.float64]:
        return self.logits(to_frame(columns, self._fields, rows))

    def unknown_counts(self, frame: pl.DataFrame) -> dict[str, int]:
        counts = np.zeros(len(self._fields), np.int64)
        native.count_unknown(self._table, self._shift, self._hasher.hash(frame), counts)
        return {field.name: count for field, count in zip(self._fields, counts.tolist(), strict=True)}
