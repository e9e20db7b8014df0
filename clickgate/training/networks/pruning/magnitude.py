"""Sets the smallest weights to zero, and says how far to go at each step."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ROUND_STEPS = 10

_TIME_CONSTANTS = math.log(100)
"""DeepLight's curve is followed up to where it reaches 99% of its target."""
_SAMPLE = 20_000


def scheduled(target: float, progress: float) -> float:
    """DeepLight's S · (1 − D^(k/Ω)), scaled so that it lands exactly on `target` when `progress` is 1."""
    return target * (math.expm1(-_TIME_CONSTANTS * min(progress, 1)) / math.expm1(-_TIME_CONSTANTS))


def prune_roughly(weight: Tensor, sparsity: float) -> None:
    """Zeroes the smallest weights by a threshold from a sample, which is precise enough during the ramp."""
    flat = weight.data.view(-1)
    stride = len(flat) // _SAMPLE or 1
    while math.gcd(stride, len(flat)) > 1:  # else the sample would come from a few columns
        stride += 1
    sample = flat[::stride].abs().cpu().numpy()
    if rank := int(sparsity * len(sample)):
        threshold = float(np.partition(sample, rank - 1)[rank - 1])
        torch.ops.aten.hardshrink.out(flat, threshold, out=flat)


def prune_exactly(weight: Tensor, sparsity: float) -> None:
    """Zeroes the fewest weights that reach `sparsity`. Of equal weights, the first ones go."""
    flat = weight.data.view(-1)
    count = min(math.ceil(round(sparsity * len(flat), 6)), len(flat) - 1)
    if count > 0:
        sizes = flat.abs().cpu().numpy()
        threshold = np.partition(sizes, count - 1)[count - 1]
        pruned = sizes < threshold
        pruned[np.flatnonzero(sizes == threshold)[: count - np.count_nonzero(pruned)]] = True
        flat.masked_fill_(torch.from_numpy(pruned).to(flat.device), 0)


def sparsity_of(weights: Sequence[Tensor]) -> float:
    total = sum(weight.numel() for weight in weights)
    return (total - sum(int(weight.count_nonzero()) for weight in weights)) / (total or 1)
