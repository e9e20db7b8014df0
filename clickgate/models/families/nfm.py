"""The neural factorization machine: LR + an MLP over FM's pairwise products, pooled to one vector.

He and Chua (2017), "Neural Factorization Machines for Sparse Predictive Analytics".
"""

from torch import Tensor

from clickgate.models.mlp import HEAD_START, Mlp
from clickgate.models.network import Network, Shape
from clickgate.models.parts import pooled_products


class NFM(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.mlp = Mlp(
            shape.embedding_size, shape.hidden, HEAD_START**2, heads=shape.heads
        )  # it reads products of two

    def interact(self, embeddings: Tensor) -> Tensor:
        return self.mlp(pooled_products(embeddings))
