"""FwFM + a multi-gate mixture of experts: each objective has its own gate over several small MLPs.

Ma et al. (2018), "Modeling Task Relationships in Multi-task Learning with Multi-gate Mixture-of-Experts".
"""

import torch
from torch import Tensor, nn

from clickgate.models.mlp import Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import FieldPairs

_EXPERTS = 4


class MMoE(Network):
    """An expert is half as wide as `training.hidden`, so together they have about as many weights."""

    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.pairs = FieldPairs(shape.fields, shape.embedding_size, shape.heads)
        hidden = tuple(max(width // 2, 1) for width in shape.hidden)
        self.experts = nn.ModuleList(Mlp(shape.width, hidden, heads=shape.heads) for _ in range(_EXPERTS))
        self.gates = nn.Parameter(torch.zeros(*shape.heads, _EXPERTS, shape.width))

    def interact(self, embeddings: Tensor) -> Tensor:
        inputs = embeddings.flatten(1)
        shares = (inputs @ self.gates.flatten(0, -2).T).view(-1, *self.gates.shape[:-1]).softmax(-1)
        opinions = torch.stack([expert(inputs) for expert in self.experts], -1)
        return self.pairs(embeddings) + (shares * opinions).sum(-1)
