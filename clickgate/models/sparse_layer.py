"""A ReLU layer that trains on its surviving weights alone, once pruning has fixed which they are.

Activations are [neurons, rows], so that each weight is one long multiply-add.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from clickgate.models.row_kernels import Floats, Groups, kernel


class SparseLayer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        inputs, outputs = inputs.contiguous(), inputs.new_empty(len(weight), inputs.shape[1])
        context.places = np.flatnonzero(weight.detach().numpy() != 0)
        _forward(context.places, *(tensor.detach().numpy() for tensor in (weight, bias, inputs, outputs)))
        context.save_for_backward(weight, inputs, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        weight, inputs, outputs = context.saved_tensors
        found = torch.zeros_like(inputs), torch.zeros_like(weight), weight.new_zeros(len(weight))
        tensors = weight, inputs, outputs, gradients[0].contiguous(), *found
        _backward(context.places, *(tensor.detach().numpy() for tensor in tensors))
        return found


@kernel
def _forward(places: Groups, weight: Floats, bias: Floats, inputs: Floats, outputs: Floats) -> None:
    width, rows, next_place = weight.shape[1], inputs.shape[1], 0
    for neuron in range(len(weight)):
        total = outputs[neuron]
        for row in range(rows):
            total[row] = bias[neuron]
        while next_place < len(places) and places[next_place] // width == neuron:
            source = places[next_place] % width
            strength, given = weight[neuron, source], inputs[source]
            for row in range(rows):
                total[row] += strength * given[row]
            next_place += 1
        for row in range(rows):
            total[row] = np.maximum(total[row], np.float32(0))


@kernel
def _backward(
    places: Groups,
    weight: Floats,
    inputs: Floats,
    outputs: Floats,
    by_outputs: Floats,
    by_inputs: Floats,
    by_weight: Floats,
    by_bias: Floats,
) -> None:
    width, rows, next_place = weight.shape[1], inputs.shape[1], 0
    passed = np.empty(rows, np.float32)
    for neuron in range(len(weight)):
        total = np.float32(0)
        for row in range(rows):
            passed[row] = by_outputs[neuron, row] * np.float32(outputs[neuron, row] > 0)
            total += passed[row]
        by_bias[neuron] = total
        while next_place < len(places) and places[next_place] // width == neuron:
            source = places[next_place] % width
            strength, given, by_given = weight[neuron, source], inputs[source], by_inputs[source]
            total = np.float32(0)
            for row in range(rows):
                total += passed[row] * given[row]
            for row in range(rows):
                by_given[row] += strength * passed[row]
            by_weight[neuron, source] = total
            next_place += 1
