"""The MLP: ReLU layers and a linear output, with the short cuts that make it cheap to train."""

from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from clickgate.models.network import Prunable
from clickgate.models.sparse_kernel import Graph, SparseMlp, Units

HEAD_START = 5.0
"""A `gain` for an MLP with no pair term beside it. Embeddings start small, and without it their penalty
would wear them away before the MLP saw anything in them."""
_MASK_OFFSETS = 1 << 16


class Mlp(Prunable):
    part = "D"

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], gain: float = 1.0, heads: tuple[int, ...] = ()
    ) -> None:
        """The first layer's weights start `gain` times as large as usual."""
        super().__init__()
        sizes = list(pairwise((inputs, *hidden)))
        self.weights = nn.ParameterList(torch.randn(width, before) * before**-0.5 for before, width in sizes)
        self.weights[0].data *= gain
        self.biases = nn.ParameterList(torch.zeros(width) for width in hidden)
        self.output = nn.Parameter(torch.randn(*heads, hidden[-1]) * hidden[-1] ** -0.5)
        self.dropout = 0.0
        self.training_type = torch.float32
        """What the matrix products run in while training. The weights themselves stay float32."""

    def forward(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows], or to [rows, objectives]."""
        if not self.training:
            return self.last_layer(inputs) @ self.output.t()
        if self.trains_sparsely:
            return self._sparsely(inputs.T, to_logit=True).squeeze(0).t()
        return (self.output @ self._densely(inputs.T)).t()

    def last_layer(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows, the last width]."""
        if self.training:
            return (
                self._sparsely(inputs.T, to_logit=False) if self.trains_sparsely else self._densely(inputs.T)
            ).T
        for weight, bias in zip(self.weights, self.biases, strict=True):
            inputs = nn.functional.linear(inputs, weight, bias).relu_()
        return inputs

    def _densely(self, state: Tensor) -> Tensor:
        """The last layer's outputs, by matrix products. `state` and the result are [neurons, rows]."""
        kind = self.training_type
        for weight, bias in zip(self.weights, self.biases, strict=True):
            state = torch.addmm(bias.to(kind).unsqueeze(1), weight.to(kind), state.to(kind)).relu_()
            if self.dropout:
                masks, start = _long_mask(state.numel(), self.dropout, kind, state.device), _mask_start()
                state = state * masks[start : start + state.numel()].view_as(state)
        return state.float()

    def _sparsely(self, inputs: Tensor, *, to_logit: bool) -> Tensor:
        """As `_densely`, by the surviving weights alone. `to_logit` also applies the output weights."""
        (places, graphs), rows, widths = self._links, inputs.shape[1], [len(bias) for bias in self.biases]
        weights = [
            weight.view(-1).index_select(0, own) for weight, own in zip(self.weights, places, strict=True)
        ]
        biases = [*self.biases]
        if to_logit:
            weights, biases = [*weights, self.output.view(-1)], [*biases, torch.zeros(graphs[1].outputs)]
        units = Units(sum(widths), np.empty(0, np.float32), np.empty(0, np.int64))
        if self.dropout:
            masks = _long_mask(max(widths) * rows, self.dropout, torch.float32, inputs.device).numpy()
            units = Units(
                sum(widths), masks, np.concatenate([_mask_start() + rows * np.arange(n) for n in widths])
            )
        outputs: Tensor = SparseMlp.apply(
            inputs, torch.cat(weights), torch.cat(biases), graphs[to_logit], units
        )
        return outputs

    @cached_property
    def _links(self) -> tuple[list[Tensor], tuple[Graph, Graph]]:
        """Where each layer's weights are not zero, and their graph without the output and with it."""
        kept = [weight != 0 for weight in self.weights]
        graphs = (
            Graph.of(kept),
            Graph.of([*kept, torch.ones_like(torch.atleast_2d(self.output), dtype=torch.bool)]),
        )
        return [layer.view(-1).nonzero()[:, 0] for layer in kept], graphs

    def prunable(self) -> list[Tensor]:
        return list(self.weights)

    def alive(self) -> list[Tensor]:
        """For each layer, which neurons lie on a path of non-zero weights from an input to the output."""
        links = [weight != 0 for weight in self.weights]
        from_input = [links[0].any(1)]
        for link in links[1:]:
            from_input.append((link & from_input[-1]).any(1))
        to_output = [(torch.atleast_2d(self.output) != 0).any(0)]
        for link in reversed(links[1:]):
            to_output.insert(0, (link.T & to_output[0]).any(1))
        return [has_input & has_output for has_input, has_output in zip(from_input, to_output, strict=True)]


def _mask_start() -> int:
    return int(torch.randint(_MASK_OFFSETS, ()))


def _long_mask(size: int, rate: float, kind: torch.dtype, device: torch.device) -> Tensor:
    """A mask of which dropout takes a random window of `size`. Drawing one costs more than a layer does."""
    return _drawn_mask(1 << (size + _MASK_OFFSETS).bit_length(), rate, kind, device)


@cache
def _drawn_mask(length: int, rate: float, kind: torch.dtype, device: torch.device) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(device, kind)
