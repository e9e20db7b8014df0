"""DCNv2: cross layers with full matrices, beside an MLP.

Wang et al. (2021), "DCN V2: Improved Deep & Cross Network and Practical Lessons for Web-scale Learning to
Rank Systems".
"""

from torch import Tensor

from clickgate.models.mlp import Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import MatrixCross


class DCNv2(Network):
    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.cross = MatrixCross(shape.width, shape.cross_layers, shape.heads)
        self.mlp = Mlp(shape.width, shape.hidden, heads=shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.cross(embeddings.flatten(1)) + self.mlp(embeddings.flatten(1))
