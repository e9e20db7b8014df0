"""How the per-feature tables learn."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from clickgate.models import row_kernels
from clickgate.models.attention import products_with_rows
from clickgate.models.network import EmbeddingTable, Lookup
from clickgate.training.networks.feature_counts import FeatureCounts
from clickgate.training.networks.optimisers.adam import Adam
from clickgate.training.networks.recipe import TableRecipe

_LIGHT_PENALTY_SHARE = 0.1
"""For a number's buckets, which are smoothed instead, and for a history's items, which share a gradient."""


class _NativeRead(torch.autograd.Function):
    """Its gradient is by the values, which attention sets for a history."""

    @staticmethod
    def forward(context: Any, values: Tensor, ids: Tensor, table: EmbeddingTable) -> Tensor:
        pooled = torch.zeros(table.groups, table.weight.shape[1], len(ids))
        row_kernels.gather(*_arrays(table.weight, ids, values, table.slot_groups, pooled))
        context.inputs = table.weight, ids, values, table.slot_groups
        return pooled

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        weight, ids, values, groups = context.inputs
        return products_with_rows(weight, ids, values, groups, gradients[0].permute(2, 0, 1)), None, None


class TableOptimiser:
    """Reads and updates one table outside autograd, which would build a gradient as large as the table."""

    def __init__(self, table: EmbeddingTable) -> None:
        self.table = table
        self.native = table.weight.device.type == "cpu"
        self.keep_zeros = False
        """Leave pruned elements pruned."""

    def read(self, lookup: Lookup) -> Tensor:
        """[rows, groups, size], as the table gives it, but laid out with rows last."""
        table = self.table
        if not self.native:
            return table.forward(lookup)
        pooled: Tensor = _NativeRead.apply(lookup.values, lookup.ids, table)
        return pooled.permute(2, 0, 1)

    def step(self, lookup: Lookup, gradient: Tensor, rate_factor: float) -> None:
        """`gradient` is that of the summed loss by what `read` gave; `rate_factor` scales the rate."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """The live tensors, not copies: a checkpoint is restored by copying into them."""
        raise NotImplementedError

    def _by_slot(self, lookup: Lookup, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The id and the gradient of each slot in use."""
        used = lookup.values != 0
        by_slot = gradient[:, self.table.slot_groups] * lookup.values.unsqueeze(2)
        return lookup.ids[used].long(), by_slot[used]


class RowAdagrad(TableOptimiser):
    """Adagrad with one accumulator a feature, on the features of the batch alone.

    For a feature that occurs m times in the batch and c times an epoch, with summed gradient g:

        G ← G + mean(g²)        η = rate / (damping + √G)        w ← (w − η g) / (1 + η λ m / c)

    Over an epoch each feature thus pays the same penalty λ, which shrinks rare ones most.
    A second penalty, on the difference between neighbouring buckets of a number, keeps its curve smooth.

    Adagrad is from Duchi, Hazan and Singer (2011), "Adaptive Subgradient Methods for Online Learning and
    Stochastic Optimization".
    """

    def __init__(
        self, table: EmbeddingTable, feature_counts: FeatureCounts, recipe: TableRecipe, rows: int
    ) -> None:
        super().__init__(table)
        self.recipe = recipe
        self.squares = torch.zeros_like(feature_counts.counts)
        self.penalties = recipe.penalty / feature_counts.counts.clamp(min=1)
        for run in (*feature_counts.buckets, *feature_counts.listed):
            self.penalties[run] *= _LIGHT_PENALTY_SHARE
        self._lower, self._smoothing_per_row = feature_counts.neighbours(), recipe.smoothing / rows
        self._places = np.full(len(self.squares), -1, np.int32)
        self._all_frozen = False

    def freeze(self, features: int) -> None:
        """Keep the first `features` rows as they are."""
        self.squares[:features] = torch.inf
        self._all_frozen = features == len(self.squares)

    def state(self) -> dict[str, Tensor]:
        return {"squares": self.squares}

    def step(self, lookup: Lookup, gradient: Tensor, rate_factor: float) -> None:
        if self._all_frozen:
            return
        rate = self.recipe.rate * rate_factor
        if self.native:
            batch = _arrays(
                lookup.ids, lookup.values, self.table.slot_groups, gradient.permute(1, 2, 0).contiguous()
            )
            summed = row_kernels.sum_by_feature(*batch, self._places)
            state = _arrays(self.table.weight, self.squares, self.penalties)
            row_kernels.adagrad(*state, *summed, rate, self.recipe.damping, self.keep_zeros)
        else:
            self._step_in_torch(lookup, gradient, rate)
        pull = rate * self._smoothing_per_row * len(gradient)
        if pull and self.native:
            state = _arrays(self.table.weight, self.squares, self._lower)
            row_kernels.smooth(*state, pull, self.recipe.damping, self.keep_zeros)
        elif pull:
            self._smooth_in_torch(pull)

    def _step_in_torch(self, lookup: Lookup, gradient: Tensor, rate: float) -> None:
        ids, by_slot = self._by_slot(lookup, gradient)
        features, places, occurrences = ids.unique(return_inverse=True, return_counts=True)
        sums = by_slot.new_zeros(len(features), by_slot.shape[1])
        sums.index_put_((places,), by_slot, accumulate=True)
        self.squares[features] += sums.square().mean(1)
        step = rate / (self.recipe.damping + self.squares[features].sqrt())
        shrink = 1 / (1 + step * occurrences * self.penalties[features])
        old = self.table.weight[features]
        new = (old - step.unsqueeze(1) * sums) * shrink.unsqueeze(1)
        self.table.weight[features] = new * (old != 0) if self.keep_zeros else new

    def _smooth_in_torch(self, rate: float) -> None:
        weight, lower, upper = self.table.weight, self._lower, self._lower + 1
        step = rate / (self.recipe.damping + self.squares[lower].minimum(self.squares[upper]).sqrt())
        below, above = weight[lower], weight[upper]
        pull = (above - below) * step.clamp(max=row_kernels.LARGEST_PULL).unsqueeze(1)
        if self.keep_zeros:
            pull *= (below != 0) & (above != 0)
        weight.index_add_(0, lower, pull).index_add_(0, upper, pull, alpha=-1)


class DenseAdam(TableOptimiser):
    """DeepLight's way: every step moves every row, and the penalty is plain L2 on the mean loss."""

    def __init__(self, table: EmbeddingTable, rate: float, l2: float) -> None:
        super().__init__(table)
        self._rate = rate
        self._gradient = torch.zeros_like(table.weight)
        self._adam = Adam([table.weight], l2)

    def state(self) -> dict[str, Tensor]:
        return self._adam.state()

    def step(self, lookup: Lookup, gradient: Tensor, rate_factor: float) -> None:
        weight = self.table.weight
        ids, by_slot = self._by_slot(lookup, gradient)
        # With repeated ids, each device sums in a fixed order only by one of these, and ranks must agree.
        if self.native:
            self._gradient.zero_().index_add_(0, ids, by_slot)
        else:
            self._gradient.zero_().index_put_((ids,), by_slot, accumulate=True)
        kept = weight != 0 if self.keep_zeros else None
        self._adam.step([self._gradient], len(gradient), self._rate * rate_factor)
        if kept is not None:
            weight.mul_(kept)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]
