"""Deep & Cross: cross layers beside an MLP.

Wang, Fu, Fu and Wang (2017), "Deep & Cross Network for Ad Click Predictions".
"""

from torch import Tensor

from clickgate.models.mlp import HEAD_START, Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import Cross


class DeepAndCross(Network):
    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.cross = Cross(shape.width, shape.cross_layers, shape.heads)
        self.mlp = Mlp(shape.width, shape.hidden, HEAD_START, heads=shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.cross(embeddings.flatten(1)) + self.mlp(embeddings.flatten(1))
