"""The factorization machine: LR + Σ_{i<j} ⟨e_i, e_j⟩.

Rendle (2010), "Factorization Machines".
"""

from torch import Tensor

from clickgate.models.network import Network
from clickgate.models.parts import pooled_products


class FM(Network):
    sums_every_pair = True

    def interact(self, embeddings: Tensor) -> Tensor:
        return pooled_products(embeddings).sum(1)
