"""The MLP: ReLU layers and a linear output, with the short cuts that make it cheap to train."""

from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn

from clickgate.models.network import Prunable
from clickgate.models.sparse_layer import SparseLayer

HEAD_START = 5.0
"""A `gain` for an MLP with no pair term beside it. Embeddings start small, and without it their penalty
would wear them away before the MLP saw anything in them."""
_MASK_OFFSETS = 1 << 16


class Mlp(Prunable):
    part = "D"

    def __init__(self, inputs: int, hidden: tuple[int, ...], gain: float = 1.0) -> None:
        """The first layer's weights start `gain` times as large as usual."""
        super().__init__()
        sizes = list(pairwise((inputs, *hidden)))
        self.weights = nn.ParameterList(torch.randn(width, before) * before**-0.5 for before, width in sizes)
        self.weights[0].data *= gain
        self.biases = nn.ParameterList(torch.zeros(width) for width in hidden)
        self.output = nn.Parameter(torch.randn(hidden[-1]) * hidden[-1] ** -0.5)
        self.dropout = 0.0
        self.training_type = torch.float32
        """What the matrix products run in while training. The weights themselves stay float32."""

    def forward(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows]."""
        return (
            self.output @ self._with_rows_last(inputs.T)
            if self.training
            else self.last_layer(inputs) @ self.output
        )

    def last_layer(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows, the last width]."""
        if self.training:
            return self._with_rows_last(inputs.T).T
        for weight, bias in zip(self.weights, self.biases, strict=True):
            inputs = nn.functional.linear(inputs, weight, bias).relu_()
        return inputs

    def _with_rows_last(self, state: Tensor) -> Tensor:
        kind = self.training_type
        for weight, bias in zip(self.weights, self.biases, strict=True):
            if self.trains_sparsely:
                state = SparseLayer.apply(state, weight, bias)
            else:
                state = torch.addmm(bias.to(kind).unsqueeze(1), weight.to(kind), state.to(kind)).relu_()
            if self.dropout:
                state = state * _dropout_mask(state, self.dropout)
        return state.float()

    def prunable(self) -> list[Tensor]:
        return list(self.weights)

    def alive(self) -> list[Tensor]:
        """For each layer, which neurons lie on a path of non-zero weights from an input to the output."""
        links = [weight != 0 for weight in self.weights]
        from_input = [links[0].any(1)]
        for link in links[1:]:
            from_input.append((link & from_input[-1]).any(1))
        to_output = [self.output != 0]
        for link in reversed(links[1:]):
            to_output.insert(0, (link.T & to_output[0]).any(1))
        return [has_input & has_output for has_input, has_output in zip(from_input, to_output, strict=True)]


def _dropout_mask(like: Tensor, rate: float) -> Tensor:
    """A random window on one long mask: drawing a fresh one costs more than the layer's matrix product."""
    length = 1 << (like.numel() + _MASK_OFFSETS).bit_length()
    start = int(torch.randint(_MASK_OFFSETS, ()))
    return _long_mask(length, rate, like.dtype, like.device)[start : start + like.numel()].view_as(like)


@cache
def _long_mask(length: int, rate: float, kind: torch.dtype, device: torch.device) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(device, kind)
