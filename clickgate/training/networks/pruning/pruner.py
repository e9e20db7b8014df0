"""Trains while pruning: sparsity ramps up to a stage's target, then training goes on with the zeros fixed."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from clickgate.config.pruning import Part, Pruning
from clickgate.models.network import Prunable
from clickgate.training.networks.pruning.magnitude import ROUND_STEPS, prune_exactly, prune_roughly, scheduled
from clickgate.training.networks.recipe import STAGE_STEPS
from clickgate.training.networks.rows import Batch
from clickgate.training.networks.trainer import Trainer

_TABLES: dict[Part, str] = {"F": "embeddings", "L": "linear"}
_RAMP_SHARE = 0.6
_SPARSE_TRAINING_FROM: dict[Part, float] = {"D": 0.95, "R": 0}
"""Below this sparsity the dense matrix product is faster than visiting the surviving weights."""


@dataclass(frozen=True)
class StagePlan:
    """Sparsity rises during the steps in (start, ramp_end], and the zeros are fixed in (ramp_end, end]."""

    targets: dict[Part, float]
    start: int
    ramp_end: int
    end: int


class Pruner:
    """Takes a trainer through the stages. It has no state of its own: restoring the trainer resumes it."""

    def __init__(self, trainer: Trainer, settings: Pruning) -> None:
        self._trainer, self._by_field = trainer, settings.embedding_threshold == "field"
        self.parts = {
            part: weights for part, weights in trainer.network.prunable().items() if weights[0].numel()
        }
        prunable = [module for module in trainer.network.modules() if isinstance(module, Prunable)]
        self._modules = {part: [module for module in prunable if module.part == part] for part in self.parts}
        targets = {part: share for part, share in settings.targets.items() if part in self.parts}
        steps = (
            trainer.steps_per_epoch * trainer.recipe.pruning_rows / (len(trainer.rows) * trainer.ranks.size)
        )
        self.plans: list[StagePlan] = []
        if targets and trainer.recipe.adaptive:
            start, stretch = 0, steps / sum(STAGE_STEPS[part] for part in targets)
            for part, share in targets.items():
                length = max(round(stretch * STAGE_STEPS[part]), 2)
                ramp_end, end = start + round(length * _RAMP_SHARE), start + length
                self.plans.append(StagePlan({part: share}, start, ramp_end, end))
                start = end
        elif targets:
            self.plans = [StagePlan(targets, 0, max(round(steps), 1), max(round(steps), 1))]

    def hold(self, sparsity: dict[Part, float], steps: int) -> Iterator[None]:
        """Take `steps` at a falling rate with a pruned network's zeros fixed, yielding after each."""
        self.plans = [StagePlan(sparsity, 0, 0, steps)]
        yield from self.take_steps(self.plans[0])
        for part in sparsity.keys() & _TABLES:  # new features may have diluted the zeros
            for weight in self._thresholded(part):
                prune_exactly(weight, sparsity[part])

    def take_steps(self, plan: StagePlan) -> Iterator[None]:
        """Take the steps that are left of `plan`, yielding after each."""
        trainer = self._trainer
        for batch in itertools.islice(trainer.batches(), plan.end - trainer.steps):
            self._step(
                batch, rate_factor=min((plan.end - trainer.steps) / max(plan.end - plan.ramp_end, 1), 1)
            )
            for part, target in plan.targets.items():
                if trainer.steps == plan.ramp_end:
                    for weight in self._thresholded(part):
                        prune_exactly(weight, target)
                        trainer.adam.clear_momentum_of_zeros(weight)
                elif trainer.steps < plan.ramp_end and trainer.steps % ROUND_STEPS == 0:
                    progress = (trainer.steps - plan.start) / (plan.ramp_end - plan.start)
                    for weight in self._thresholded(part):
                        unused = sum(mlp.unused_share(weight) for mlp in trainer.mlps)
                        prune_roughly(weight, unused + scheduled(target - unused, progress))
            yield

    def _step(self, batch: Batch, rate_factor: float) -> None:
        """Take one step. Until a part's ramp ends it has no mask, so a pruned weight may grow back."""
        trainer, masks = self._trainer, []
        for plan in (plan for plan in self.plans if plan.ramp_end <= trainer.steps):
            for part, target in plan.targets.items():
                if part in _TABLES:
                    trainer.tables[_TABLES[part]].keep_zeros = True
                elif target >= _SPARSE_TRAINING_FROM.get(part, 1) and trainer.network.bias.is_cpu:
                    for module in self._modules[part]:  # its zeros get no gradient, so they need no mask
                        module.trains_sparsely = True
                else:
                    masks += [(weight.data, weight.data.sign().abs_()) for weight in self.parts[part]]
        trainer.step(batch, rate_factor)
        for weight, mask in masks:
            weight *= mask

    def _thresholded(self, part: Part) -> list[Tensor]:
        """The tensors that each get a threshold."""
        if part == "F" and self._by_field:
            return [
                self.parts[part][0][a:b] for a, b in itertools.pairwise(self._trainer.network.shape.offsets)
            ]
        return self.parts[part]
