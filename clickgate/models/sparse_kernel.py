"""An MLP that trains on its surviving weights alone, once pruning has fixed which they are.

Inputs and outputs are [neurons, rows]. A tile of rows goes through all the layers while it is in the CPU's
cache, and going back computes it again: that is faster than keeping every activation in memory.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.memory import aligned_zeros, at, put
from clickgate.runtime.native.vectors import (
    WIDTH,
    fma,
    larger,
    load,
    load_first,
    splat,
    store,
    store_first,
    total,
    where_positive,
    zeros,
)

_TILE = 4 * WIDTH


class Graph(NamedTuple):
    """Nodes are the inputs and then each layer's neurons. A link is a weight that is not zero."""

    sources: NDArray[np.int64]
    """The node that each link reads."""
    first_links: NDArray[np.int64]
    """Of each neuron, and then the number of links."""
    inputs: int
    outputs: int

    @classmethod
    def of(cls, kept: Sequence[Tensor]) -> "Graph":
        """`kept` says of each layer's weights, [neurons, inputs], which are links."""
        firsts = np.cumsum([0, *(layer.shape[1] for layer in kept)])
        sources = [first + layer.numpy().nonzero()[1] for first, layer in zip(firsts, kept, strict=False)]
        fan_ins = np.concatenate([[0], *(layer.sum(1).numpy() for layer in kept)])
        return cls(np.concatenate(sources), np.cumsum(fan_ins), kept[0].shape[1], len(kept[-1]))


class Units(NamedTuple):
    """The first `rectified` neurons have a ReLU and, unless `masks` is empty, dropout."""

    rectified: int
    masks: NDArray[np.float32]
    first_masks: NDArray[np.int64]
    """Where in `masks` each neuron's rows begin."""


class SparseMlp(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weights: Tensor, biases: Tensor, graph: Graph, units: Units
    ) -> Tensor:
        """`weights` has one number a link, and `biases` one a neuron."""
        context.given = graph, units, *(t.detach().contiguous().numpy() for t in (inputs, weights, biases))
        outputs = inputs.new_empty(graph.outputs, inputs.shape[1])
        _forward(*context.given, aligned_zeros((len(inputs) + len(biases)) * _TILE), outputs.numpy())
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, biases = context.given[2:]
        found = np.empty_like(inputs), np.zeros_like(weights), np.zeros_like(biases)
        scratch = aligned_zeros(2 * (len(inputs) + len(biases)) * _TILE).reshape(2, -1)
        _backward(*context.given, *scratch, gradients[0].contiguous().numpy(), *found)
        return *map(torch.from_numpy, found), None, None


@inline
def _copy_in(array: Any, first: int, tile: Any, first_node: int) -> None:
    """Past the last row, with zeros."""
    for index in range(len(array)):
        rows = load_first(array, index * array.shape[1] + first, array.shape[1] - first, zeros(_TILE))
        store(tile, (first_node + index) * _TILE, rows)


@inline
def _copy_out(tile: Any, first_node: int, array: Any, first: int) -> None:
    for index in range(len(array)):
        rows = load(tile, (first_node + index) * _TILE, zeros(_TILE))
        store_first(array, index * array.shape[1] + first, array.shape[1] - first, rows)


@inline
def _dropped_out(units: Units, neuron: int, first: int, rows: int, vector: Any) -> Any:
    if len(units.masks) == 0:
        return vector
    return vector * load_first(units.masks, at(units.first_masks, neuron) + first, rows - first, vector)


@inline
def _activate(
    graph: Graph, units: Units, inputs: Any, weights: Any, biases: Any, nodes: Any, first: int
) -> None:
    like = zeros(_TILE)
    _copy_in(inputs, first, nodes, 0)
    for neuron in range(len(biases)):
        sums = splat(at(biases, neuron), like)
        for link in range(at(graph.first_links, neuron), at(graph.first_links, neuron + 1)):
            sums = fma(
                splat(at(weights, link), like), load(nodes, at(graph.sources, link) * _TILE, like), sums
            )
        if neuron < units.rectified:
            sums = _dropped_out(units, neuron, first, inputs.shape[1], larger(like, sums))
        store(nodes, (graph.inputs + neuron) * _TILE, sums)


@kernel
def _forward(
    graph: Graph, units: Units, inputs: Any, weights: Any, biases: Any, nodes: Any, outputs: Any
) -> None:
    for first in range(0, inputs.shape[1], _TILE):
        _activate(graph, units, inputs, weights, biases, nodes, first)
        _copy_out(nodes, graph.inputs + len(biases) - graph.outputs, outputs, first)


@kernel
def _backward(
    graph: Graph,
    units: Units,
    inputs: Any,
    weights: Any,
    biases: Any,
    nodes: Any,
    by_nodes: Any,
    by_outputs: Any,
    by_inputs: Any,
    by_weights: Any,
    by_biases: Any,
) -> None:
    like = zeros(_TILE)
    for first in range(0, inputs.shape[1], _TILE):
        _activate(graph, units, inputs, weights, biases, nodes, first)
        for place in range(0, len(by_nodes), _TILE):
            store(by_nodes, place, like)
        _copy_in(by_outputs, first, by_nodes, graph.inputs + len(biases) - graph.outputs)
        for neuron in range(len(biases) - 1, -1, -1):
            place = (graph.inputs + neuron) * _TILE
            slope = load(by_nodes, place, like)
            if neuron < units.rectified:
                slope = where_positive(load(nodes, place, like), slope)
                slope = _dropped_out(units, neuron, first, inputs.shape[1], slope)
            put(by_biases, neuron, at(by_biases, neuron) + total(slope))
            for link in range(at(graph.first_links, neuron), at(graph.first_links, neuron + 1)):
                source = at(graph.sources, link) * _TILE
                put(by_weights, link, at(by_weights, link) + total(slope * load(nodes, source, like)))
                store(
                    by_nodes, source, fma(splat(at(weights, link), like), slope, load(by_nodes, source, like))
                )
        _copy_out(by_nodes, 0, by_inputs, first)
