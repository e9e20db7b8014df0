"""Takes optimisation steps, for any family, both in dense training and in pruning."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.errors import ClickgateError
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.mlp import Mlp
from clickgate.models.network import EmbeddingTable, Lookup, Network
from clickgate.models.weights import SCORING_ROWS
from clickgate.objectives.metrics import AnyFloats
from clickgate.scoring.file import within
from clickgate.training.networks.checkpoint import Tensors
from clickgate.training.networks.feature_counts import FeatureCounts
from clickgate.training.networks.loss import Losses
from clickgate.training.networks.optimisers.adam import Adam
from clickgate.training.networks.optimisers.row_optimiser import DenseAdam, RowAdagrad, TableOptimiser
from clickgate.training.networks.ordering import pair_slopes
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.recipe import Recipe
from clickgate.training.networks.rows import Batch, EncodedRows


class Trainer:
    """All that is random in a step follows from the seed and `steps`, so a run can be resumed exactly."""

    def __init__(
        self, network: Network, encoder: Encoder, rows: EncodedRows, losses: Losses, recipe: Recipe
    ) -> None:
        self.network, self.rows, self.losses, self.recipe = network, rows, losses, recipe
        self.ranks = Ranks.current()
        self.steps = 0
        self.sent_bytes = 0
        """The most bytes that this rank has sent the others in one step."""
        self.batch_size = max(recipe.batch_size // self.ranks.size, 1)
        self.steps_per_epoch = rows.steps_per_epoch(self.batch_size)
        self.feature_counts = FeatureCounts.of(network, encoder, rows, self.ranks)
        self.tables = {name: self._optimiser(name, table) for name, table in network.named_tables().items()}
        self._dense: list[Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
        self.adam = Adam(self._dense, recipe.l2)
        self.mlps = [module for module in network.train().modules() if isinstance(module, Mlp)]
        for mlp in self.mlps:
            mlp.skip_unused_neurons()
            mlp.training_type = fastest_type(network.bias.device)
        self._set_dropout(recipe.dropout)

    def batches(self) -> Iterator[Batch]:
        """The batches of the next step and all later ones, without end."""
        return self.rows.shuffled(self.batch_size, self.recipe.seed, self.steps)

    def step(self, batch: Batch, rate_factor: float = 1.0) -> None:
        """Learn from `batch`, at `rate_factor` times the recipe's rates."""
        network, ranks = self.network, self.ranks
        torch.default_generator.manual_seed(hash((self.recipe.seed, self.steps, ranks.rank)) % 2**32)
        batch = batch.to(network.bias.device)
        lookup = network.lookup(batch.ids, batch.values)
        pooled = {name: table.read(lookup).requires_grad_() for name, table in self.tables.items()}
        outputs = network.combine(pooled)
        if not outputs.isfinite().all():
            raise ClickgateError(
                f"The loss became NaN at step {self.steps + 1}. Lower training.learning_rate, and check the "
                "labels and weights for extreme values."
            )
        slopes = self.losses.derivatives(outputs.detach(), batch, self.rows.parents)[0]
        if batch.visits is not None:  # It is about the main objective, which is the first of several.
            logits, labels, own = (
                one.view(len(one), -1)[:, 0] for one in (outputs.detach(), batch.targets, slopes)
            )
            own += self.losses.main.weight * pair_slopes(logits, labels, batch.weights, batch.visits)
        # Given as a third argument, the slopes would have torch import its compiler.
        gradients = torch.autograd.grad(
            outputs.flatten() @ slopes.flatten(), [*pooled.values(), *self._dense]
        )
        if ranks.size > 1:
            sent = sum(tensor.nbytes for tensor in (lookup.ids, lookup.values, *gradients))
            self.sent_bytes = max(self.sent_bytes, sent)
        ids, values, *by_table = ranks.concatenate(
            [lookup.ids, lookup.values.detach(), *gradients[: len(pooled)]]
        )
        lookup = Lookup(ids.contiguous(), values.contiguous())
        for table, gradient in zip(self.tables.values(), by_table, strict=True):
            table.step(lookup, gradient, rate_factor)
        sums = [gradient.contiguous() for gradient in gradients[len(pooled) :]]
        ranks.sum_in_place(sums)
        self.adam.step(sums, len(lookup.ids), self.recipe.learning_rate * rate_factor)
        self.steps += 1

    @torch.no_grad()
    def training_outputs(self) -> NDArray[np.float32]:
        """The outputs for the training rows, in the precision of training, without dropout."""
        self._set_dropout(0)
        outputs = []
        for batch in self.rows.in_order(SCORING_ROWS):
            batch = batch.to(self.network.bias.device)
            lookup = self.network.lookup(batch.ids, batch.values)
            outputs.append(
                self.network.combine({name: t.read(lookup) for name, t in self.tables.items()}).cpu()
            )
        self._set_dropout(self.recipe.dropout)
        return torch.cat(outputs).numpy()

    def state(self) -> Tensors:
        """The live tensors, not copies: a checkpoint is restored by copying into them."""
        state = within("network", self.network.state_dict()) | within("adam", self.adam.state())
        for name, table in self.tables.items():
            state |= within(name, table.state())
        return state

    def _set_dropout(self, rate: float) -> None:
        for mlp in self.mlps:
            mlp.dropout = rate

    def _optimiser(self, name: str, table: EmbeddingTable) -> TableOptimiser:
        if self.recipe.tables is None:
            return DenseAdam(table, self.recipe.learning_rate, self.recipe.l2)
        terms = self.recipe.tables[name]
        if name == "embeddings":
            terms = terms.for_embeddings_of(self.network)
        return RowAdagrad(table, self.feature_counts, terms, len(self.rows) * self.ranks.size)


@torch.no_grad()
def outputs_of(network: Network, rows: EncodedRows) -> NDArray[np.float32]:
    """The network's outputs for `rows`, before calibration and in full precision.

    Every rank must call it with the same rows, since they share the work.
    """
    device, was_training, ranks = network.bias.device, network.training, Ranks.current()
    outputs = network.eval().bias.new_zeros(len(rows), *network.shape.heads)
    parts = zip(outputs.split(SCORING_ROWS), rows.in_order(SCORING_ROWS), strict=True)
    for part, batch in itertools.islice(parts, ranks.rank, None, ranks.size):
        part.copy_(network.uncalibrated(batch.ids.to(device), batch.values.to(device)))
    ranks.sum_in_place([outputs])
    network.train(was_training)
    return outputs.cpu().numpy()


def calibrate(network: Network, losses: Losses, validation: EncodedRows, outputs: AnyFloats) -> None:
    """Set each objective's shift and scale, so that its mean score on `validation` is the mean label."""
    for place, (loss, rows, own) in enumerate(losses.each(validation, outputs)):
        tempered = loss.tempered(rows, own)
        network.shift.view(-1)[place] = tempered.shift + tempered.offset(rows, own)
        network.scale.view(-1)[place] = tempered.scale


def choose_device(setting: str) -> torch.device:
    return torch.device("cuda" if setting == "auto" and torch.cuda.is_available() else "cpu")


def fastest_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
