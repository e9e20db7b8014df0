"""DeepFwFM: FwFM + an MLP over the same embeddings. Pruned, it is DeepLight.

Deng et al. (2021), "DeepLight: Deep Lightweight Feature Interactions for Accelerating CTR Predictions in Ad
Serving".
"""

from torch import Tensor

from clickgate.models.mlp import Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import FieldPairs


class DeepFwFM(Network):
    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.pairs = FieldPairs(shape.fields, shape.embedding_size, shape.heads)
        self.mlp = Mlp(shape.width, shape.hidden, heads=shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.pairs(embeddings) + self.mlp(embeddings.flatten(1))
