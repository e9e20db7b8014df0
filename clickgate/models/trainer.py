"""One optimisation step after another, for any family, dense or being pruned."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.errors import ClickgateError
from clickgate.models.mlp import Mlp
from clickgate.models.network import Network
from clickgate.models.objective import Objective
from clickgate.models.recipe import Recipe
from clickgate.models.row_optimiser import RowAdagrad
from clickgate.models.rows import Batch, Rows

SCORING_ROWS = 1024


class Trainer:
    def __init__(self, network: Network, objective: Objective, recipe: Recipe, counts: Tensor) -> None:
        self.network, self.objective, self.recipe = network, objective, recipe
        self.steps = 0
        self.tables = {
            name: RowAdagrad(table, counts, recipe.tables[name])
            for name, table in network.named_tables().items()
        }
        learned = [weight for weight in network.parameters() if weight.requires_grad]
        groups = [
            {
                "params": [weight for weight in learned if weight.dim() > 1],
                "weight_decay": recipe.weight_decay,
            },
            {"params": [weight for weight in learned if weight.dim() <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, lr=recipe.learning_rate, fused=True)
        for module in network.modules():
            if isinstance(module, Mlp):
                module.dropout, module.training_type = recipe.dropout, _fastest_type(counts.device)

    def step(self, batch: Batch, pace: float = 1.0) -> None:
        """Learn from `batch`, at `pace` times the recipe's rates."""
        network = self.network
        batch = batch.to(network.bias.device)
        torch.default_generator.manual_seed((self.recipe.seed * 1_000_003 + self.steps) % 2**32)
        lookup = network.lookup(batch.ids, batch.values)
        pooled = {name: table.read(lookup).requires_grad_() for name, table in self.tables.items()}
        outputs = network.combine(pooled)
        if not outputs.isfinite().all():
            raise ClickgateError(
                f"The loss became NaN at step {self.steps + 1}. Lower training.learning_rate, and check the "
                "labels and weights for extreme values."
            )
        outputs.backward(self.objective.slope(outputs.detach(), batch.targets) * batch.weights)
        for name, table in self.tables.items():
            table.step(lookup, pooled[name].grad, pace)
        for group in self.adam.param_groups:
            group["lr"] = self.recipe.learning_rate * pace
        self.adam.step()
        self.adam.zero_grad()
        self.steps += 1


def feature_counts(network: Network, rows: Rows) -> Tensor:
    """How often each row of the tables occurs in an epoch."""
    device = network.bias.device
    counts = torch.zeros(len(next(iter(network.named_tables().values())).weight), dtype=torch.int64)
    for batch in rows.in_order(8 * SCORING_ROWS):
        lookup = network.lookup(batch.ids.to(device), batch.values.to(device))
        np.add.at(counts.numpy(), lookup.ids.cpu().numpy()[lookup.values.cpu().numpy() != 0], 1)
    return counts.float().to(device)


@torch.no_grad()
def outputs_of(network: Network, rows: Rows) -> NDArray[np.float32]:
    """Uncalibrated, in full precision."""
    device, was_training = network.bias.device, network.training
    network.eval()
    outputs = [
        network.uncalibrated(batch.ids.to(device), batch.values.to(device)).cpu()
        for batch in rows.in_order(SCORING_ROWS)
    ]
    network.train(was_training)
    return torch.cat(outputs).numpy()


def calibrate(network: Network, objective: Objective, validation: Rows) -> None:
    network.shift.fill_(objective.shift + objective.offset(validation, outputs_of(network, validation)))
    network.scale.fill_(objective.scale)


def choose_device(setting: str) -> torch.device:
    return torch.device("cuda" if setting == "auto" and torch.cuda.is_available() else "cpu")


def _fastest_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
