"""An engine turns rows into logits: [rows], or [rows, objectives] for several objectives.

The torch families' engine is here, and FTRL's is in `hashed.py`.
"""

import os
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import Field, Schema
from clickgate.features.encoding.columns import Columns
from clickgate.features.encoding.encoder import Encoder
from clickgate.features.encoding.encoder_kernel import UNKNOWN
from clickgate.scoring.file import Tensors, require, section
from clickgate.scoring.network import NativeNetwork


class Engine(Protocol):
    weight_bytes: int
    vocabulary_bytes: int
    pair_strengths: NDArray[np.float32] | None

    def logits(self, frame: pl.DataFrame) -> NDArray[Any]: ...

    def logits_of_columns(self, columns: Columns, rows: int) -> NDArray[Any]: ...

    def unknown_counts(self, frame: pl.DataFrame) -> dict[str, float]: ...

    def information(self, columns: Columns, rows: int) -> NDArray[np.floating]:
        """For each row, the least information about the weight of one of these categorical cells."""


class FieldEngine:
    """Every torch family: the encoder, then the native kernel or, if the file has a graph, ONNX Runtime."""

    def __init__(self, schema: Schema, tensors: Tensors) -> None:
        self.encoder = Encoder.from_tensors(schema.fields, section("encoder", tensors))
        self.network = OnnxNetwork(tensors) if "graph" in tensors else NativeNetwork(tensors, self.encoder)
        require("graph" in tensors or len(tensors["bias"]) == 1 + len(schema.objectives), "the objectives")
        self.weight_bytes, self.vocabulary_bytes = self.network.weight_bytes, self.encoder.vocabulary_bytes
        self.pair_strengths = self.network.pair_strengths
        self._item, self._information = schema.columns.item, tensors.get("information")
        require(
            self._information is None or len(self._information) == len(ids_of_item(schema, self.encoder)),
            "the information",
        )

    def logits(self, frame: pl.DataFrame) -> NDArray[np.float32]:
        return self.network.logits(*self.encoder.encode(frame))

    def logits_of_columns(self, columns: Columns, rows: int) -> NDArray[np.float32]:
        return self.network.logits(*self.encoder.encode_columns(columns, rows))

    def unknown_counts(self, frame: pl.DataFrame) -> dict[str, float]:
        return self.encoder.unknown_counts(self.encoder.encode(frame))

    def information(self, columns: Columns, rows: int) -> NDArray[np.floating]:
        least = np.full(rows, np.inf)
        for name, cells in columns.items():
            ids = self.encoder.own_ids(name, cells)
            known = self._information[ids] if name == self._item and self._information is not None else np.inf
            least = np.minimum(least, np.where(ids == UNKNOWN, 0, known))
        return least


def ids_of_item(schema: Schema, encoder: Encoder) -> range:
    """The feature ids of `columns.item`, or none if that is not a categorical field."""
    if (item := Field(schema.columns.item or "", "categorical")) not in schema.fields:
        return range(0)
    place = schema.fields.index(item)
    return range(encoder.offsets[place], encoder.offsets[place + 1])


class OnnxNetwork:
    pair_strengths: NDArray[np.float32] | None = None

    def __init__(self, tensors: Tensors) -> None:
        self._session, self.weight_bytes = onnx_session(tensors["graph"].tobytes()), tensors["graph"].nbytes

    def logits(self, ids: NDArray[np.int32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {"ids": ids, "values": values})[0])


def onnx_session(graph: bytes) -> Any:
    """A session on one thread, since callers bring their own. Raises ValueError for an unreadable graph."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base class.
        raise ValueError(f"ONNX Runtime cannot load its graph: {error}") from error
