"""The factorization machine: LR + Σ_{i<j} ⟨e_i, e_j⟩.

Rendle (2010), "Factorization Machines".
"""

from torch import Tensor

from clickgate.models.network import Network, Shape
from clickgate.models.parts import SummedPairs


class FM(Network):
    sums_every_pair = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.pairs = SummedPairs(shape.heads)

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.pairs(embeddings)
