"""Lays a compiled DeepFwFM out for the kernel, and runs it on encoded rows."""

import threading
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.features.encoding.encoder import Encoder
from clickgate.runtime.native.jit import entry_point
from clickgate.runtime.native.memory import aligned_zeros
from clickgate.runtime.native.pinning import Pinned
from clickgate.runtime.native.vectors import WIDEST, WIDTH
from clickgate.scoring import matrices, table
from clickgate.scoring import network_kernel as native
from clickgate.scoring.attention_kernel import HISTORY
from clickgate.scoring.file import Tensors, require, section
from clickgate.scoring.table_kernel import BLOCK, FIELD, FLOAT32, INT8, PACKED, PackedTable

_CACHED_BYTES = 4_096
_SMALL_FEATURES = 130
"""A field with at most so many features is kept unpacked. A number's default buckets give no more."""
_DENSE_ABOVE = 0.25
"""A layer with more of its weights left than this runs faster as a dense one."""


class LaidOut(NamedTuple):
    network: native.Network
    activations: int
    """The length of the scratch space that each thread needs."""
    pairs: NDArray[np.float32]
    """[objectives, fields, fields]"""


def lay_out(tensors: Tensors, encoder: Encoder, lanes: int = WIDTH) -> LaidOut:
    """The network as it is read by a kernel whose vectors have so many `lanes`."""
    fields = len(encoder.fields)
    cells = table.from_tensors(section("table", tensors), encoder.feature_count)
    objectives, size = len(tensors["bias"]), int(tensors["embedding_size"].item())
    direct = np.atleast_2d(tensors["direct"])
    pairs = np.array(matrices.from_tensors(section("pairs", tensors)), ndmin=3)
    require(
        direct.shape == (objectives, fields * cells.width) and 0 <= size <= cells.width,
        "the linear part",
    )
    require(pairs.shape == (objectives, fields, fields), "the field matrix")
    layers = list(takewhile(bool, (section(f"layer{index}", tensors) for index in count())))
    mlp = _Layout(direct.shape[1], max([direct.shape[1], *(len(layer["bias"]) for layer in layers)]), lanes)
    for layer in layers:
        mlp.add(matrices.from_tensors(layer), layer["bias"], is_last=layer is layers[-1])
    output = mlp.in_order(np.atleast_2d(tensors["output"])) if mlp.layers else direct[:, :0]
    require(len(output) == objectives, "the MLP")
    direct, step = (direct, 1) if encoder.histories else _folded(cells, direct, size, encoder.offsets)
    direct = _padded(direct, lanes)
    far = np.diff(encoder.offsets) * cells.row_bytes > _CACHED_BYTES
    records = _fields(encoder, cells)
    if records["small"].any():
        whole = table.unpacked(section("table", tensors), encoder.feature_count)
        small = whole[np.repeat(records["small"] > 0, np.diff(encoder.offsets))]
        cells = cells._replace(small_rows=np.pad(small.reshape(-1), (0, lanes)))
    attention = tensors["attention"] if encoder.histories else np.empty((0, 2), np.float32)
    histories, recency, room = _histories(encoder, attention, cells.width, size, 2 * mlp.widest * BLOCK)
    network = native.Network(
        table=cells,
        fields=records,
        far_places=np.flatnonzero(np.tile(far[encoder.slot_fields], BLOCK)).astype(np.int32),
        histories=histories,
        recency=recency,
        bias=_joined([tensors["bias"]]),
        embedding_size=size,
        direct=_joined([*direct]).reshape(direct.shape),
        direct_step=step,
        pairs=np.ascontiguousarray(np.argwhere(pairs)[:, 1:] * cells.width, np.int32),
        first_pairs=np.cumsum([0, *np.count_nonzero(pairs, axis=(1, 2))], dtype=np.int32),
        strengths=_joined([pairs[pairs != 0]]),
        layers=np.array(mlp.layers, native.LAYER),
        biases=_joined(mlp.biases),
        weights=_joined(mlp.weights),
        links=_joined(mlp.links, np.uint32),
        fan_ins=_joined(mlp.fan_ins, np.int32),
        output=_joined([*output]).reshape(output.shape),
        activations=np.empty(0, np.float32),
    )
    return LaidOut(network, room + objectives * BLOCK, pairs)


class NativeNetwork:
    def __init__(self, tensors: Tensors, encoder: Encoder) -> None:
        network, activations, pairs = lay_out(tensors, encoder)
        self._objectives, self._own = len(pairs), _PerThread(network, activations)
        ids, logits = np.empty((0, 0), np.int32), np.empty(0, np.float32)
        self._attends = bool(encoder.histories) or None
        self._score = entry_point(native.score, 0, ids, ids.view(np.float32), logits, self._attends)
        self.pair_strengths = np.abs(pairs[0] + pairs[0].T) if network.embedding_size else None
        self.weight_bytes = table.resident_bytes(network.table) + sum(
            getattr(part, "nbytes", 0) for part in network
        )

    def logits(self, ids: NDArray[np.int32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        """The logits of rows as the model's own encoder gives them."""
        logits = np.empty(self._objectives * len(ids), np.float32)
        self._score(self._own.address, ids, values, logits, self._attends)
        return logits if self._objectives == 1 else logits.reshape(self._objectives, -1).T


class _PerThread(threading.local):
    """The network, with scratch space of this thread's own."""

    def __init__(self, network: native.Network, activations: int) -> None:
        self._pinned = Pinned(network._replace(activations=aligned_zeros(activations)), native.NETWORK)
        self.address = self._pinned.address


def _folded(
    cells: PackedTable, direct: NDArray[np.float32], size: int, offsets: NDArray[np.int64]
) -> tuple[NDArray[np.float32], int]:
    """Add each embedding's product with its direct weights to the feature's linear weights, in `cells`.

    A field then gives a logit one input. Returns the direct weights that are left, and their distance.
    A table that is rounded or packed stays as it is. So must one whose rows a history reads too.
    """
    objectives, fields = len(direct), len(offsets) - 1
    if cells.kind != FLOAT32 or cells.width != size + objectives:
        return direct, 1
    rows = cells.cells.view(np.float32)[: offsets[-1] * cells.width].reshape(-1, cells.width)
    by_field = direct.reshape(objectives, fields, -1).transpose(1, 2, 0)
    for own, weights in zip(np.split(rows, offsets[1:-1]), by_field, strict=True):
        own[:, size:] = np.einsum("ij,jk->ik", own, weights)
    return np.tile(np.eye(objectives, cells.width, size, np.float32), fields), cells.width


def _fields(encoder: Encoder, cells: PackedTable) -> NDArray[np.void]:
    fields = np.zeros(len(encoder.fields), FIELD)
    fields["slots"] = np.bincount(encoder.slot_fields)
    fields["first_slot"] = np.cumsum(fields["slots"]) - fields["slots"]
    fields["slots"][list(encoder.histories)] = 0
    fields["plain"] = encoder.unit_valued & (cells.kind == FLOAT32)
    sizes = np.diff(encoder.offsets)
    fields["small"] = encoder.unit_valued & (cells.kind == PACKED + INT8) & (sizes <= _SMALL_FEATURES)
    fields["shift"] = np.cumsum(sizes * (1 - fields["small"]))
    return fields


def _histories(
    encoder: Encoder, attention: NDArray[np.float32], width: int, size: int, start: int
) -> tuple[NDArray[np.void], NDArray[np.float32], int]:
    """The histories' records, each slot's recency, and the end of their scratch space from `start` on."""
    require(attention.shape == (len(encoder.histories), 2), "the attention")
    records, recency, stride = [], np.zeros(len(encoder.slot_fields), np.float32), size + -size % WIDEST
    for (field, listed), (sharpness, decay) in zip(encoder.histories.items(), attention, strict=True):
        slots = np.flatnonzero(encoder.slot_fields == field)
        recency[slots] = -decay * np.log2(1 + np.arange(len(slots)))
        *parts, start = start + np.cumsum([0, (len(slots) + 1) * stride, (len(slots) + 1) * BLOCK, stride])
        inputs = listed * width, field * width
        records.append((slots[0], len(slots), size, *inputs, stride, *parts, sharpness / np.log(2)))
    return np.array(records, HISTORY), recency, int(start)


class _Layout:
    """The MLP's layers as the kernel reads them, added first to last."""

    def __init__(self, inputs: int, widest: int, lanes: int) -> None:
        self._lanes, self._group = lanes, lanes // 2
        self.layers: list[tuple[int, ...]] = []
        self.biases: list[NDArray[Any]] = []
        self.weights: list[NDArray[Any]] = []
        self.links: list[NDArray[Any]] = []
        self.fan_ins: list[NDArray[Any]] = []
        self._order, self._source = np.arange(inputs), 0
        self.widest = widest + -widest % lanes + lanes
        """Layers write to the two halves of the activations in turn, each this many neurons long."""

    def in_order(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Weights on the latest layer's neurons, rearranged and padded as those neurons were."""
        require(weights.shape[-1] == len(self._order), "the MLP")
        return _padded(weights[..., self._order], self._lanes)

    def add(self, matrix: NDArray[np.float32], bias: NDArray[np.float32], *, is_last: bool) -> None:
        require(bias.shape == matrix.shape[:1], "the MLP")
        matrix = self.in_order(matrix)
        fan_ins = np.count_nonzero(matrix, axis=1)
        # Neighbours then have the same number of weights: little padding, and branches easy to predict.
        self._order = np.argsort(-fan_ins, kind="stable")
        dense = fan_ins.sum() > _DENSE_ABOVE * matrix.size
        matrix = _padded(matrix[self._order].T, self._lanes).T
        starts = (sum(map(len, parts)) for parts in (self.biases, self.weights, self.links, self.fan_ins))
        self.layers.append(
            (dense, matrix.shape[1], len(matrix), self._source, self.widest - self._source, *starts, is_last)
        )
        self.biases.append(_padded(bias[self._order], self._lanes))
        if dense:
            self.weights.append(
                matrix.reshape(-1, self._lanes, matrix.shape[1]).transpose(0, 2, 1).reshape(-1)
            )
        else:
            self._add_sparse(matrix)
        self._source = self.widest - self._source

    def _add_sparse(self, matrix: NDArray[np.float32]) -> None:
        counts = np.count_nonzero(matrix, axis=1)
        fan_ins = counts[:: self._group]
        neuron, source = np.nonzero(matrix)
        step = np.arange(len(neuron)) - (np.cumsum(counts) - counts)[neuron]
        place = ((np.cumsum(fan_ins) - fan_ins)[neuron // self._group] + step) * self._group
        place += neuron % self._group
        weights = _padded(np.zeros(fan_ins.sum() * self._group, np.float32), self._lanes)
        links = np.full(len(weights), self._source)
        weights[place], links[place] = matrix[neuron, source], self._source + source
        self.weights.append(weights)
        self.links.append(links)
        self.fan_ins.append(fan_ins)


def _padded(array: NDArray[Any], multiple: int) -> NDArray[Any]:
    """The array with zeros added to its last axis, up to a multiple of `multiple`."""
    return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, -array.shape[-1] % multiple)])


def _joined(parts: list[NDArray[Any]], kind: type = np.float32) -> NDArray[Any]:
    joined = aligned_zeros(sum(map(len, parts)), kind)
    joined[:] = np.concatenate([*parts, []])
    return joined
