"""FinalMLP: two MLPs, each behind a gate of its own, joined by bilinear heads.

Mao et al. (2023), "FinalMLP: An Enhanced Two-Stream MLP Model for CTR Prediction".
"""

import math

import torch
from torch import Tensor, nn

from clickgate.models.mlp import HEAD_START, Mlp
from clickgate.models.network import Network, Shape

_MOST_HEADS = 10


class FinalMLP(Network):
    """The gates read no context, so each is one learned factor, from 0 to 2, for every input."""

    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gates = nn.Parameter(torch.zeros(2, shape.width))
        self.first, self.second = (
            Mlp(shape.width, shape.hidden, HEAD_START, heads=shape.heads) for _ in range(2)
        )
        self.heads = math.gcd(shape.hidden[-1], _MOST_HEADS)
        size = shape.hidden[-1] // self.heads
        self.fusion = nn.Parameter(torch.randn(*shape.heads, self.heads, size, size) / size)

    def interact(self, embeddings: Tensor) -> Tensor:
        inputs, gates = embeddings.flatten(1), 2 * torch.sigmoid(self.gates)
        one, other = self.first.last_layer(inputs * gates[0]), self.second.last_layer(inputs * gates[1])
        left, right = (side.reshape(-1, *self.fusion.shape[-3:-1]).transpose(0, 1) for side in (one, other))
        bilinear = (left @ self.fusion * right).sum((-3, -1)).t()
        return one @ self.first.output.t() + other @ self.second.output.t() + bilinear
