"""Poly2: LR + Σ_{i<j} W_ij x_i x_j, with the pairs of features hashed.

Chang et al. (2010), "Training and Testing Low-degree Polynomial Data Mappings via Linear SVM".
"""

import torch
from torch import Tensor

from clickgate.models.network import EmbeddingTable, Lookup, Network, Shape

_BUCKETS = 1_048_573
_MULTIPLIER = 648_055
"""The prime number of buckets over the golden ratio, which spreads neighbouring ids far apart."""
PAIR_SCALE = 0.2
"""W_ij is this share of its stored weight, which makes its penalty 25 times the table's."""


class Poly2(Network):
    embedded = vocabulary_can_grow = False
    first: Tensor
    second: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        fields = torch.tensor(shape.slot_fields)
        first, second = (fields.unsqueeze(1) < fields).nonzero().T
        self.register_buffer("first", first.contiguous(), persistent=False)
        self.register_buffer("second", second.contiguous(), persistent=False)
        # The pairs' weights follow the features' own in one table.
        weight = torch.zeros(shape.offsets[-1] + _BUCKETS, shape.objectives)
        self.tables["linear"] = EmbeddingTable(weight, (0,) * (len(fields) + len(first)))

    def lookup(self, ids: Tensor, values: Tensor) -> Lookup:
        wide = ids.long()
        hashed = (
            wide.index_select(1, self.first) * _MULTIPLIER + wide.index_select(1, self.second)
        ) % _BUCKETS
        products = values.index_select(1, self.first) * values.index_select(1, self.second)
        pair_ids = (hashed + self.shape.offsets[-1]).int()
        return Lookup(torch.cat([ids, pair_ids], 1), torch.cat([values, PAIR_SCALE * products], 1))
