"""Adam (Kingma and Ba, 2015, "Adam: A Method for Stochastic Optimization"), by torch's fused step.

It calls the public function `torch.optim.adam.adam`, and not the class `torch.optim.Adam`. The arithmetic is
the same, but the class imports torch's compiler. That took 2.9 s of CPU time on a two-core machine, and on a
cluster each step of the pipeline that learns would pay it again.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, weights: Sequence[Tensor], l2: float) -> None:
        self._weights, self._l2 = list(weights), l2
        self._steps = [weight.new_zeros(()) for weight in weights]
        self._means, self._squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))

    @torch.no_grad()
    def step(self, sums: list[Tensor], rows: int, rate: float) -> None:
        """`sums` are contiguous gradients, each summed over `rows`. They are overwritten."""
        adam(
            self._weights,
            sums,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            grad_scale=sums[0].new_full((), rows),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._l2,
            eps=1e-8,
            maximize=False,
        )

    def clear_momentum_of_zeros(self, weight: Tensor) -> None:
        """Clear the momentum of `weight`'s pruned elements, which would move them away from zero again."""
        for own, mean in zip(self._weights, self._means, strict=True):
            if own is weight:
                mean.mul_(weight != 0)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, not copies: a checkpoint is restored by copying into them."""
        parts = {"step": self._steps, "exp_avg": self._means, "exp_avg_sq": self._squares}
        return {f"{i}/{name}": value for name, values in parts.items() for i, value in enumerate(values)}
