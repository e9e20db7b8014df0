"""torch's fused Adam, without `torch.optim.Adam` around it: that takes seconds to load its compiler."""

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
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        adam(
            self._weights,
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._l2,
            eps=1e-8,
            maximize=False,
        )

    def halt_zeros(self, weight: Tensor) -> None:
        """Take from the zeros of `weight` the momentum that would carry them off again."""
        for own, mean in zip(self._weights, self._means, strict=True):
            if own is weight:
                mean.mul_(weight != 0)

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves: a checkpoint is restored by copying into them."""
        parts = {"step": self._steps, "exp_avg": self._means, "exp_avg_sq": self._squares}
        return {f"{i}/{name}": value for name, values in parts.items() for i, value in enumerate(values)}
