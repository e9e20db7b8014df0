"""The DeepFwFM kernel: logit = bias + <direct, inputs> + the surviving pairs + the surviving MLP.

A block of rows takes one lane each, so that a surviving weight is one multiply-add for the whole block.
A row on its own spreads neurons over the lanes instead. The links are read from memory: as constants in
generated code they outgrow the instruction cache, and are no faster.

Several objectives share the inputs and the MLP's layers. Each has its own direct weights, pairs and output.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.memory import at, prefetch, put
from clickgate.runtime.native.pinning import reader_of
from clickgate.runtime.native.vectors import (
    WIDTH,
    fma,
    larger,
    load,
    load_first,
    pick,
    registers,
    splat,
    store,
    store_first,
    total,
    unroll,
    zeros,
)
from clickgate.scoring.attention_kernel import HISTORY, attend
from clickgate.scoring.table_kernel import (
    BLOCK,
    FIELD,
    NO_BITMAP,
    PackedTable,
    fetch_ahead,
    gather_block,
    gather_row,
)

GROUP = WIDTH // 2
"""Sums that run side by side, so that none waits for its own last step."""
_AT_ONCE = GROUP if WIDTH == 16 else 2
"""Of a sparse layer's group, the neurons whose sums for a whole block fit the registers."""
_DENSE_ROWS = 2 * WIDTH
"""A dense layer takes so many rows at a time, for the sums of a whole group to fit."""
_FETCHES_AT_ONCE = _AT_ONCE // 2
_FEWEST_ROWS_FOR_A_BLOCK = 4
_IDS_A_CACHE_LINE = 16

_LAYER_MEMBERS = "dense inputs neurons source target bias weight link group is_last"
LAYER = np.dtype([(name, np.int64) for name in _LAYER_MEMBERS.split()])
"""`source` and `target` count neurons in the activations; `bias` to `group` are starts in `Network`."""


class Network(NamedTuple):
    table: PackedTable
    fields: NDArray[np.void]
    far_places: NDArray[np.int32]
    """Among a block's ids, those of fields too large to stay in the cache."""
    histories: NDArray[np.void]
    recency: NDArray[np.float32]
    """[slots]: what its age adds to the attention that an item of a history gets."""
    bias: NDArray[np.float32]
    """[objectives]"""
    embedding_size: int
    direct: NDArray[np.float32]
    """[objectives, inputs]: the weight of each input straight on the logit."""
    direct_step: int
    """Only the inputs at this distance have such a weight: see `network._folded`."""
    pairs: NDArray[np.int32]
    """[pairs, 2]: where each surviving pair's two embeddings begin among the inputs."""
    first_pairs: NDArray[np.int32]
    """Where each objective's pairs begin, and then the number of all pairs."""
    strengths: NDArray[np.float32]
    layers: NDArray[np.void]
    biases: NDArray[np.float32]
    weights: NDArray[np.float32]
    """In panels of [inputs, WIDTH neurons] for a dense layer; in groups of [fan-in, GROUP] otherwise."""
    links: NDArray[np.uint32]
    """For each weight of a sparse layer, the activation that it multiplies."""
    fan_ins: NDArray[np.int32]
    """For each group of a sparse layer, the weights of each of its neurons."""
    output: NDArray[np.float32]
    """[objectives, the last layer's neurons]"""
    activations: NDArray[np.float32]
    """One thread's scratch space. Its end holds a block's logits, one neuron's room for each objective."""


def _type_of_networks() -> Any:
    floats, whole, bitmap = np.empty(0, np.float32), np.empty(0, np.int32), NO_BITMAP
    shapes = dict.fromkeys(Network._fields, floats) | {
        "table": PackedTable(0, 0, 0, np.empty(0, np.int8), floats, bitmap, bitmap),
        "fields": np.empty(0, FIELD),
        "far_places": whole,
        "histories": np.empty(0, HISTORY),
        "direct": np.empty((1, 1), np.float32),
        "output": np.empty((1, 1), np.float32),
        "first_pairs": whole,
        "embedding_size": 0,
        "direct_step": 0,
        "pairs": np.empty((1, 2), np.int32),
        "layers": np.empty(0, LAYER),
        "links": np.empty(0, np.uint32),
        "fan_ins": whole,
    }
    return numba.typeof(Network(**shapes))  # type: ignore[arg-type]


NETWORK = _type_of_networks()
_pinned_network = reader_of(NETWORK)


@inline
def _start_sum(j: int, sums: Any, biases: Any, first: int) -> None:
    sums[j] = splat(at(biases, first + j), sums[j])


@inline
def _add_linked(j: int, sums: Any, network: Network, weight: int, link: int, activations: Any) -> None:
    activation = load(activations, np.int64(at(network.links, link + j)) * BLOCK, sums[j])
    sums[j] = fma(splat(at(network.weights, weight + j), activation), activation, sums[j])


@inline
def _add_shared(j: int, sums: Any, weights: Any, first: int, activation: Any) -> None:
    sums[j] = fma(splat(at(weights, first + j), activation), activation, sums[j])


@inline
def _store_neuron(j: int, sums: Any, activations: Any, first: int) -> None:
    store(activations, first + j * BLOCK, larger(sums[j], splat(np.float32(0), sums[j])))


@inline
def _add_to_logit(j: int, sums: Any, output: Any, first: int, logit: Any) -> None:
    logit[0] = fma(splat(at(output, first + j), sums[j]), larger(sums[j], zeros(BLOCK)), logit[0])


@inline
def _fetch_far(j: int, network: Network, ids: Any, ahead: int, first: int) -> None:
    fetch_ahead(network.table, ids, ahead, at(network.far_places, first + j))


@inline
def _weighted_sum(weights: Any, objective: int, activations: Any, first: int, start: Any) -> Any:
    """`start`, plus a block's activations from the neuron `first` on, each times the objective's weight."""
    even, odd, place = start, zeros(BLOCK), objective * weights.shape[1]
    for i in range(0, weights.shape[1], 2):
        even = fma(splat(at(weights, place + i), odd), load(activations, (first + i) * BLOCK, odd), even)
        odd = fma(
            splat(at(weights, place + i + 1), odd), load(activations, (first + i + 1) * BLOCK, odd), odd
        )
    return even + odd


@inline
def _logits_place(activations: Any, objective: int) -> int:
    """Where in the activations a block's logits for an objective are summed."""
    return len(activations) - (objective + 1) * BLOCK


@inline
def _shallow_for_block(network: Network, objective: int, inputs: Any) -> Any:
    like = zeros(BLOCK)
    logit, step = splat(at(network.bias, objective), like), network.direct_step
    for i in range((network.embedding_size + objective) % step, network.direct.shape[1], step):
        logit = fma(splat(network.direct[objective, i], like), load(inputs, i * BLOCK, like), logit)
    for pair in range(at(network.first_pairs, objective), at(network.first_pairs, objective + 1)):
        left, right, product = (
            at(network.pairs, 2 * pair) * BLOCK,
            at(network.pairs, 2 * pair + 1) * BLOCK,
            like,
        )
        for d in range(0, network.embedding_size * BLOCK, BLOCK):
            product = fma(load(inputs, left + d, like), load(inputs, right + d, like), product)
        logit = fma(splat(at(network.strengths, pair), like), product, logit)
    return logit


@inline
def _sparse_layer_for_block(
    network: Network, layer: Any, activations: Any, logit: Any, ids: Any, ahead: int, left: int
) -> int:
    """Meanwhile it fetches embeddings for the block whose ids begin at `ahead`; returns how many are left."""
    sums = registers(_AT_ONCE, zeros(BLOCK))
    weight, link, bias, target, is_last = layer.weight, layer.link, layer.bias, layer.target, layer.is_last
    is_stored, group = not is_last or len(network.bias) > 1, layer.group
    for first in range(0, layer.neurons, GROUP):
        weights = at(network.fan_ins, group) * GROUP
        for j in range(0, GROUP, _AT_ONCE):
            if left:
                left -= _FETCHES_AT_ONCE
                unroll(_FETCHES_AT_ONCE, _fetch_far, (network, ids, ahead, left))
            unroll(_AT_ONCE, _start_sum, (sums, network.biases, bias + first + j))
            step = j
            while step < weights:
                unroll(_AT_ONCE, _add_linked, (sums, network, weight + step, link + step, activations))
                step += GROUP
            if is_last:
                unroll(_AT_ONCE, _add_to_logit, (sums, network.output, first + j, logit))
            if is_stored:
                unroll(_AT_ONCE, _store_neuron, (sums, activations, (target + first + j) * BLOCK))
        weight, link, group = weight + weights, link + weights, group + 1
    return left


@inline
def _dense_layer_for_block(network: Network, layer: Any, activations: Any) -> None:
    sums = registers(GROUP, zeros(_DENSE_ROWS))
    for row in range(0, BLOCK, _DENSE_ROWS):
        for first in range(0, layer.neurons, GROUP):
            weight = layer.weight + (first - first % WIDTH) * layer.inputs + first % WIDTH
            unroll(GROUP, _start_sum, (sums, network.biases, layer.bias + first))
            for i in range(layer.inputs):
                activation = load(activations, (layer.source + i) * BLOCK + row, sums[0])
                unroll(GROUP, _add_shared, (sums, network.weights, weight + i * WIDTH, activation))
            unroll(GROUP, _store_neuron, (sums, activations, (layer.target + first) * BLOCK + row))


@inline
def _attend(
    network: Network, ids: Any, values: Any, row: int, step: int, activations: Any, attends: bool | None
) -> None:
    if attends is not None:
        for index in range(len(network.histories)):
            attend(
                network.table, network.histories[index], network.recency, ids, values, row, step, activations
            )


@inline
def _score_block(
    network: Network, ids: Any, values: Any, row: int, activations: Any, logits: Any, attends: bool | None
) -> None:
    """A sparse last layer adds to the main logits as it goes. Otherwise its neurons are read afterwards."""
    gather_block(network.table, network.fields, ids, values, row, activations)
    _attend(network, ids, values, row, np.int64(BLOCK), activations, attends)
    logit, span = registers(1, zeros(BLOCK)), BLOCK * ids.shape[1]
    ahead, left = row * ids.shape[1] + span, len(network.far_places) * (row + 2 * BLOCK <= len(ids))
    for place in range(ahead + span, ahead + 2 * span, _IDS_A_CACHE_LINE):
        prefetch(ids, place)
    for objective in range(len(network.bias)):
        store(
            activations,
            _logits_place(activations, objective),
            _shallow_for_block(network, objective, activations),
        )
    logit[0], last, done = load(activations, _logits_place(activations, 0), zeros(BLOCK)), 0, 0
    for index in range(len(network.layers)):
        layer = network.layers[index]
        if layer.dense:
            _dense_layer_for_block(network, layer, activations)
        else:
            left = _sparse_layer_for_block(network, layer, activations, logit, ids, ahead, left)
        last, done = layer.target, 1 - layer.dense
    for step in range(left):
        fetch_ahead(network.table, ids, ahead, at(network.far_places, step))
    store_first(logits, row, len(ids) - row, logit[0])
    for objective in range(done, len(network.bias)):
        shallow = load(activations, _logits_place(activations, objective), zeros(BLOCK))
        whole = _weighted_sum(network.output, objective, activations, last, shallow)
        store_first(logits, objective * len(ids) + row, len(ids) - row, whole)


@inline
def _dot(weights: Any, objective: int, activations: Any, first: int) -> Any:
    """Lane by lane. `weights` is padded to whole vectors."""
    products, place = zeros(WIDTH), objective * weights.shape[1]
    for i in range(0, weights.shape[1], WIDTH):
        products = fma(load(weights, place + i, products), load(activations, first + i, products), products)
    return products


@inline
def _shallow_for_row(network: Network, objective: int, inputs: Any) -> Any:
    logit = _dot(network.direct, objective, inputs, 0)
    for d in range(0, network.embedding_size, WIDTH):
        for pair in range(at(network.first_pairs, objective), at(network.first_pairs, objective + 1)):
            left = load_first(inputs, at(network.pairs, 2 * pair) + d, network.embedding_size - d, logit)
            right = load_first(inputs, at(network.pairs, 2 * pair + 1) + d, network.embedding_size - d, logit)
            logit = fma(splat(at(network.strengths, pair), logit) * left, right, logit)
    return logit


@inline
def _sparse_layer_for_row(network: Network, layer: Any, activations: Any) -> None:
    like = zeros(GROUP)
    weight, link, bias, target, group = layer.weight, layer.link, layer.bias, layer.target, layer.group
    for first in range(0, layer.neurons, GROUP):
        sums = load(network.biases, bias + first, like)
        for _ in range(at(network.fan_ins, group)):
            sums = fma(
                load(network.weights, weight, like), pick(activations, network.links, link, like), sums
            )
            weight, link = weight + GROUP, link + GROUP
        store(activations, target + first, larger(like, sums))
        group += 1


@inline
def _dense_layer_for_row(network: Network, layer: Any, activations: Any) -> None:
    like = zeros(WIDTH)
    for first in range(0, layer.neurons, WIDTH):
        weight, even, odd = (
            layer.weight + first * layer.inputs,
            load(network.biases, layer.bias + first, like),
            like,
        )
        for i in range(layer.source, layer.source + layer.inputs, 2):
            even = fma(load(network.weights, weight, like), splat(at(activations, i), like), even)
            odd = fma(load(network.weights, weight + WIDTH, like), splat(at(activations, i + 1), like), odd)
            weight += 2 * WIDTH
        store(activations, layer.target + first, larger(like, even + odd))


@inline
def _score_row(
    network: Network, ids: Any, values: Any, row: int, activations: Any, logits: Any, attends: bool | None
) -> None:
    gather_row(network.table, network.fields, ids, values, row, activations)
    _attend(network, ids, values, row, np.int64(1), activations, attends)
    for objective in range(len(network.bias)):
        store(
            activations,
            _logits_place(activations, objective),
            _shallow_for_row(network, objective, activations),
        )
    last = 0
    for index in range(len(network.layers)):
        layer = network.layers[index]
        if layer.dense:
            _dense_layer_for_row(network, layer, activations)
        else:
            _sparse_layer_for_row(network, layer, activations)
        last = layer.target
    for objective in range(len(network.bias)):
        shallow = load(activations, _logits_place(activations, objective), zeros(WIDTH))
        whole = total(shallow + _dot(network.output, objective, activations, last))
        put(logits, objective * len(ids) + row, at(network.bias, objective) + whole)


@inline
def score_rows(
    address: int, activations: Any, ids: Any, values: Any, logits: Any, attends: bool | None
) -> None:
    """`address` is that of a pinned `Network`. `logits` gets all the rows of one objective after another.

    Where `attends` is None, attention is not compiled. That saves a model without histories several seconds.
    """
    network, row = _pinned_network(address), 0
    for step in range(len(network.far_places) * (len(ids) >= BLOCK)):
        fetch_ahead(network.table, ids, 0, at(network.far_places, step))
    while len(ids) - row >= _FEWEST_ROWS_FOR_A_BLOCK:
        _score_block(network, ids, values, row, activations, logits, attends)
        row += BLOCK
    for place in range(row * ids.shape[1], ids.size):
        fetch_ahead(network.table, ids, 0, place)
    for single in range(row, len(ids)):
        _score_row(network, ids, values, single, activations, logits, attends)


@kernel
def score(address: int, ids: Any, values: Any, logits: Any, attends: bool | None) -> None:
    score_rows(address, _pinned_network(address).activations, ids, values, logits, attends)
