"""How the per-feature tables learn."""

import numpy as np
import torch
from torch import Tensor

from clickgate.models import row_kernels
from clickgate.models.network import Lookup, Table
from clickgate.models.recipe import TableRecipe


class RowAdagrad:
    """Adagrad with one accumulator a feature, on the features of the batch alone.

    For a feature that occurs m times in the batch and c times an epoch, with summed gradient g:

        G ← G + mean(g²)        η = rate / (damping + √G)        w ← (w − η g) / (1 + η λ m / c)

    Over an epoch each feature thus pays the same penalty λ, which binds rare ones and spares common ones.
    """

    def __init__(self, table: Table, counts: Tensor, recipe: TableRecipe) -> None:
        self.table, self.recipe = table, recipe
        self.squares = torch.zeros_like(counts)
        self.penalties = recipe.penalty / counts.clamp(min=1)
        self.keep_zeros = False
        """Leave pruned elements pruned."""
        self.native = counts.device.type == "cpu"
        self._places = np.full(len(counts), -1, np.int32)

    def read(self, lookup: Lookup) -> Tensor:
        table = self.table
        if not self.native:
            return table.forward(lookup)
        pooled = torch.zeros(len(lookup.ids), table.groups, table.weight.shape[1])
        row_kernels.gather(*_arrays(table.weight, lookup.ids, lookup.values, table.slot_groups, pooled))
        return pooled

    def step(self, lookup: Lookup, gradient: Tensor, pace: float) -> None:
        """`gradient` is that of the summed loss by what `read` gave; `pace` scales the rate."""
        rate = self.recipe.rate * pace
        if not self.native:
            self._step_in_torch(lookup, gradient, rate)
            return
        batch = _arrays(lookup.ids, lookup.values, self.table.slot_groups, gradient.contiguous())
        summed = row_kernels.sum_by_feature(*batch, self._places)
        state = _arrays(self.table.weight, self.squares, self.penalties)
        row_kernels.adagrad(*state, *summed, rate, self.recipe.damping, self.keep_zeros)

    def _step_in_torch(self, lookup: Lookup, gradient: Tensor, rate: float) -> None:
        used = lookup.values != 0
        by_slot = (gradient[:, self.table.slot_groups] * lookup.values.unsqueeze(2))[used]
        features, places, occurrences = (
            lookup.ids[used].long().unique(return_inverse=True, return_counts=True)
        )
        sums = by_slot.new_zeros(len(features), by_slot.shape[1]).index_put_(
            (places,), by_slot, accumulate=True
        )
        self.squares[features] += sums.square().mean(1)
        step = rate / (self.recipe.damping + self.squares[features].sqrt())
        shrink = 1 / (1 + step * occurrences * self.penalties[features])
        old = self.table.weight[features]
        new = (old - step.unsqueeze(1) * sums) * shrink.unsqueeze(1)
        self.table.weight[features] = new * (old != 0) if self.keep_zeros else new


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]
