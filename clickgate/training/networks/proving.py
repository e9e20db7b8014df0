"""Keeps as much of one pass's change to a network as that pass's own rows prove useful.

No one rate suits every network: one that pruning has left with a few paths overshoots at a rate that barely
moves another. Before a batch is learned it is new to the network, so it shows whether the change so far
helps. With d the change in a row's output, and g and h the derivatives of its loss before the pass, the loss
is lowest at the share

    -Σ g d / Σ h d²
"""

import copy
import itertools

import torch

from clickgate.training.networks.rows import Batch
from clickgate.training.networks.trainer import Trainer

_MOST_BATCHES = 64
_TRUST = 2.0
"""The precision of the prior belief that the whole change is right. It decides where the rows are few."""


class Proof:
    """Sums the evidence for a pass.

    Make it before the pass. Call `check` after each step, and `keep_proven_share` after the last.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._before = trainer, copy.deepcopy(trainer.network).eval()
        self._upcoming = itertools.islice(trainer.batches(), 1, None)
        self._interval = max(trainer.steps_per_epoch // _MOST_BATCHES, 1)
        self._sums = torch.zeros(4, dtype=torch.float64)

    def check(self) -> None:
        trainer = self._trainer
        if trainer.steps < trainer.steps_per_epoch:
            batch = next(self._upcoming)
            if trainer.steps % self._interval == 0:
                self._add(batch.to(trainer.network.bias.device))

    def keep_proven_share(self) -> float:
        """Move each weight back toward where it was, but leave zeros as they are. Returns the share kept."""
        gain, cost, squares, curvature = self._sums.tolist()
        trust = _TRUST * (squares + 1) / (curvature + 1)  # in the labels' own dispersion
        share = min(max((gain + trust) / (cost + trust), 0), 1)
        for weight, before in zip(self._trainer.network.parameters(), self._before.parameters(), strict=True):
            weight.data.copy_(before.data.lerp(weight.data, share) * (weight.data != 0))
        return float(share)

    @torch.no_grad()
    def _add(self, batch: Batch) -> None:
        network, before = self._trainer.network, self._before.uncalibrated(batch.ids, batch.values)
        change = network.eval().uncalibrated(batch.ids, batch.values) - before
        network.train()
        derivatives = self._trainer.losses.derivatives(before, batch, self._trainer.rows.parents)
        # The level is set apart from this.
        change -= (derivatives[1] * change).sum(0) / derivatives[1].sum(0).clamp(min=1e-9)
        slopes, curvatures, change = (tensor.flatten() for tensor in (*derivatives, change))
        sums = -slopes @ change, curvatures @ change.square(), slopes @ slopes, curvatures.sum()
        self._sums += torch.stack(sums).cpu()
