"""The DeepFwFM kernel: logit = bias + <direct, inputs> + the surviving pairs + the surviving MLP.

Each part is written once for vectors `like` a given one: a block of rows, or a single row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.native.jit import inline, kernel, outline
from clickgate.native.memory import at, put
from clickgate.native.vectors import WIDTH, fma, lanes, larger, load, registers, splat, store, total, zeros
from clickgate.scoring.table_kernel import BLOCK, Table, gather

GROUP = 4
"""Neurons of a sparse layer that are summed side by side, so that no sum waits for its last step."""
_DENSE_GROUP = WIDTH // 2
PANELS = 4
"""A dense layer's weights lie in panels of WIDTH neurons; a single row reads this many side by side."""
_FEWEST_ROWS_FOR_A_BLOCK = 6

LAYER = np.dtype(
    [
        (name, np.int64)
        for name in ("dense", "inputs", "neurons", "source", "target", "bias", "weight", "link", "group")
    ]
)
"""`source` and `target` count neurons in the activations; the last four are starts in the arrays below."""


class Network(NamedTuple):
    table: Table
    slots: NDArray[np.int32]
    """Each field's first slot, and the total."""
    bias: float
    embedding_size: int
    direct: NDArray[np.float32]
    """The weight of each input straight on the logit."""
    pairs: NDArray[np.int32]
    """[pairs, 2]: where each surviving pair's two embeddings begin among the inputs."""
    strengths: NDArray[np.float32]
    layers: NDArray[np.void]
    biases: NDArray[np.float32]
    weights: NDArray[np.float32]
    links: NDArray[np.uint32]
    """For each weight of a sparse layer, the activation that it multiplies."""
    fan_ins: NDArray[np.int32]
    """For each group of a sparse layer, the weights of each of its neurons."""
    output: NDArray[np.float32]


@inline
def _dot(weights: Any, activations: Any, first: int, like: Any) -> Any:
    """`weights` is padded to whole vectors."""
    if lanes(like) == 1:
        across = zeros(WIDTH)
        for i in range(0, len(weights), WIDTH):
            across = fma(load(weights, i, across), load(activations, first + i, across), across)
        return splat(total(across), like)
    sums = registers(GROUP, like)
    for j in range(GROUP):
        sums[j] = like
    for i in range(0, len(weights), GROUP):
        for j in range(GROUP):
            activation = load(activations, (first + i + j) * lanes(like), like)
            sums[j] = fma(splat(at(weights, i + j), like), activation, sums[j])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


@inline
def _pairs(network: Network, inputs: Any, like: Any) -> Any:
    logit, size = like, lanes(like)
    for pair in range(len(network.strengths)):
        left, right, product = at(network.pairs, 2 * pair), at(network.pairs, 2 * pair + 1), like
        for d in range(network.embedding_size):
            product = fma(
                load(inputs, (left + d) * size, like), load(inputs, (right + d) * size, like), product
            )
        logit = fma(splat(at(network.strengths, pair), like), product, logit)
    return logit


@inline
def _sparse_layer(network: Network, layer: Any, activations: Any, like: Any) -> None:
    sums, size = registers(GROUP, like), lanes(like)
    weight, link, bias, target, first_group = layer.weight, layer.link, layer.bias, layer.target, layer.group
    for group in range(layer.neurons // GROUP):
        for j in range(GROUP):
            sums[j] = splat(at(network.biases, bias + group * GROUP + j), like)
        for _ in range(at(network.fan_ins, first_group + group)):
            for j in range(GROUP):
                activation = load(activations, np.int64(at(network.links, link + j)) * size, like)
                sums[j] = fma(splat(at(network.weights, weight + j), like), activation, sums[j])
            weight, link = weight + GROUP, link + GROUP
        for j in range(GROUP):
            store(activations, (target + group * GROUP + j) * size, larger(like, sums[j]))


@outline
def _dense_layer_for_block(network: Network, layer: Any, activations: Any) -> None:
    like = zeros(BLOCK)
    sums = registers(_DENSE_GROUP, like)
    for first in range(0, layer.neurons, _DENSE_GROUP):
        weight = layer.weight + first // WIDTH * WIDTH * layer.inputs + first % WIDTH
        for j in range(_DENSE_GROUP):
            sums[j] = splat(at(network.biases, layer.bias + first + j), like)
        for i in range(layer.inputs):
            activation = load(activations, (layer.source + i) * BLOCK, like)
            for j in range(_DENSE_GROUP):
                sums[j] = fma(splat(at(network.weights, weight + i * WIDTH + j), like), activation, sums[j])
        for j in range(_DENSE_GROUP):
            store(activations, (layer.target + first + j) * BLOCK, larger(like, sums[j]))


@outline
def _dense_layer_for_row(network: Network, layer: Any, activations: Any) -> None:
    like = zeros(WIDTH)
    sums = registers(PANELS, like)
    for first in range(0, layer.neurons, WIDTH):
        weight = layer.weight + first * layer.inputs
        for j in range(PANELS):
            sums[j] = like
        for i in range(0, layer.inputs, PANELS):
            for j in range(PANELS):
                activation = splat(at(activations, layer.source + i + j), like)
                sums[j] = fma(load(network.weights, weight + (i + j) * WIDTH, like), activation, sums[j])
        summed = (sums[0] + sums[1]) + (sums[2] + sums[3]) + load(network.biases, layer.bias + first, like)
        store(activations, layer.target + first, larger(like, summed))


@outline
def _forward(network: Network, activations: Any, like: Any) -> Any:
    logit = splat(network.bias, like) + _dot(network.direct, activations, 0, like)
    logit = logit + _pairs(network, activations, like)
    last = 0
    for index in range(len(network.layers)):
        layer = network.layers[index]
        if not layer.dense:
            _sparse_layer(network, layer, activations, like)
        elif lanes(like) == 1:
            _dense_layer_for_row(network, layer, activations)
        else:
            _dense_layer_for_block(network, layer, activations)
        last = layer.target
    return logit + _dot(network.output, activations, last, like)


@kernel
def score(network: Network, ids: Any, values: Any, activations: Any, logits: Any) -> None:
    row = 0
    while row < len(ids):
        block = len(ids) - row >= _FEWEST_ROWS_FOR_A_BLOCK
        gather(network.table, network.slots, ids, values, row, activations, block)
        if block:
            store(activations, 0, _forward(network, activations, zeros(BLOCK)))
            for lane in range(min(BLOCK, len(ids) - row)):
                put(logits, row + lane, at(activations, lane))
            row += BLOCK
        else:
            store(logits, row, _forward(network, activations, zeros(1)))
            row += 1
