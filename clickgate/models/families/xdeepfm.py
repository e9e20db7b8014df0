"""xDeepFM: LR + a compressed interaction network + an MLP.

Lian et al. (2018), "xDeepFM: Combining Explicit and Implicit Feature Interactions for Recommender Systems".
"""

from torch import Tensor

from clickgate.models.mlp import Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import Cin


class XDeepFM(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.cin = Cin(shape.fields, shape.cin, shape.heads)
        self.mlp = Mlp(shape.width, shape.hidden, heads=shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.cin(embeddings) + self.mlp(embeddings.flatten(1))
