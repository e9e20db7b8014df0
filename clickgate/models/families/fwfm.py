"""The field-weighted factorization machine: each pair of fields has a strength of its own.

Pan et al. (2018), "Field-weighted Factorization Machines for Click-Through Rate Prediction in Display
Advertising".
"""

from torch import Tensor

from clickgate.models.network import Network, Shape
from clickgate.models.parts import FieldPairs


class FwFM(Network):
    linear_is_optional = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.pairs = FieldPairs(shape.fields, shape.embedding_size, shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.pairs(embeddings)
