"""DeepFM: FM + an MLP over the same embeddings.

Guo et al. (2017), "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction".
"""

from torch import Tensor

from clickgate.models.mlp import Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import SummedPairs


class DeepFM(Network):
    sums_every_pair = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.pairs = SummedPairs(shape.heads)
        self.mlp = Mlp(shape.width, shape.hidden, heads=shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.pairs(embeddings) + self.mlp(embeddings.flatten(1))
