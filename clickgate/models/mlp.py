"""The MLP: ReLU layers and a linear output, with the short cuts that make it cheap to train."""

from collections.abc import Sequence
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
        self._all_widths = self.widths = tuple(hidden)
        """How many of each layer's first neurons are computed. The weights of the others are all zero."""
        self.dropout = 0.0
        self.training_type = torch.float32
        """What the matrix products run in while training. The weights themselves stay float32."""

    def forward(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows], or to [rows, objectives]."""
        if not self.training:
            return self._plainly(inputs) @ self._output().t()
        if self.trains_sparsely:
            return self._sparsely(inputs.T, to_logit=True).squeeze(0).t()
        return (self._output() @ self._densely(inputs.T)).t()

    def last_layer(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows, the last width]."""
        if not self.training:
            state = self._plainly(inputs)
        elif self.trains_sparsely:
            state = self._sparsely(inputs.T, to_logit=False).T
        else:
            state = self._densely(inputs.T).T
        unused = len(self.biases[-1]) - self.widths[-1]
        return nn.functional.pad(state, (0, unused)) if unused else state

    @torch.no_grad()
    def keep_neurons(self, widths: Sequence[int]) -> None:
        """Prune all but the first neurons of each layer, in a network that has not been trained."""
        for layer, (reader, kept) in enumerate(zip([*self.weights[1:], self.output], widths, strict=True)):
            self.weights[layer][kept:] = reader[..., kept:] = 0
            reader *= (reader.shape[-1] / kept) ** 0.5  # so that the sums start as large as before
        self.widths = tuple(widths)

    @torch.no_grad()
    def revive_neurons(self, widths: Sequence[int]) -> None:
        """Give new weights to each layer's first neurons that have none. Nothing reads them yet."""
        readers = [*self.weights[1:], torch.atleast_2d(self.output)]
        unused = [~(own.any(1) | reader.any(0)) for own, reader in zip(self.weights, readers, strict=True)]
        for weight, places, (before, width) in zip(
            self.weights, unused, pairwise((None, *widths)), strict=True
        ):
            block = weight[:width, :before]
            for place in places[:width].nonzero().flatten().tolist():
                block[place] = torch.randn(block.shape[1]) * block.shape[1] ** -0.5
        self.skip_unused_neurons()

    def skip_unused_neurons(self) -> None:
        """Set `widths` from the weights. A network that is loaded from a file computes every neuron."""
        used = (weight.any(1) | (bias != 0) for weight, bias in zip(self.weights, self.biases, strict=True))
        self.widths = tuple(max(layer.nonzero().flatten().tolist(), default=0) + 1 for layer in used)

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        """The weights and biases of the neurons that are computed."""
        if self._is_whole:
            return list(zip(self.weights, self.biases, strict=True))
        sizes = pairwise((None, *self.widths))
        return [
            (weight[:width, :before], bias[:width])
            for weight, bias, (before, width) in zip(self.weights, self.biases, sizes, strict=True)
        ]

    def _output(self) -> Tensor:
        return self.output if self._is_whole else self.output[..., : self.widths[-1]]

    @property
    def _is_whole(self) -> bool:
        """The weights are then used unsliced, so that they keep their names in an ONNX trace."""
        return self.widths == self._all_widths

    def _plainly(self, inputs: Tensor) -> Tensor:
        for weight, bias in self._layers():
            inputs = nn.functional.linear(inputs, weight, bias).relu_()
        return inputs

    def _densely(self, state: Tensor) -> Tensor:
        """The last layer's outputs, by matrix products. `state` and the result are [neurons, rows]."""
        kind = self.training_type
        for weight, bias in self._layers():
            state = torch.addmm(bias.to(kind).unsqueeze(1), weight.to(kind), state.to(kind)).relu_()
            if self.dropout:
                masks, start = _long_mask(state.numel(), self.dropout, kind, state.device), _mask_start()
                state = state * masks[start : start + state.numel()].view_as(state)
        return state.float()

    def _sparsely(self, inputs: Tensor, *, to_logit: bool) -> Tensor:
        """As `_densely`, by the surviving weights alone. `to_logit` also applies the output weights."""
        (places, graphs), rows, widths = self._links, inputs.shape[1], self.widths
        weights = [
            weight.view(-1).index_select(0, own) for weight, own in zip(self.weights, places, strict=True)
        ]
        biases = [bias for _, bias in self._layers()]
        if to_logit:
            weights, biases = (
                [*weights, self._output().reshape(-1)],
                [*biases, torch.zeros(graphs[1].outputs)],
            )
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
        kept = [weight != 0 for weight, _ in self._layers()]
        graphs = (
            Graph.of(kept),
            Graph.of([*kept, torch.ones_like(torch.atleast_2d(self._output()), dtype=torch.bool)]),
        )
        places = (
            layer.nonzero() @ torch.tensor(weight.stride())
            for layer, weight in zip(kept, self.weights, strict=True)
        )
        return [*places], graphs

    def prunable(self) -> list[Tensor]:
        return list(self.weights)

    def unused_share(self, weight: Tensor) -> float:
        """The share of a layer's weights that belong to neurons which are not computed."""
        layers = zip(self.weights, self._layers(), strict=True)
        return sum(1 - used.numel() / own.numel() for own, (used, _) in layers if own is weight)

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
