"""Before the epochs: fit the linear term, freeze it, and scale each field's embedding penalty by its own."""

from pathlib import Path

import numpy as np

from clickgate.features.encoding.encoder import Encoder
from clickgate.models.parts import FieldPairs
from clickgate.objectives import by_objective
from clickgate.training.networks.linear.backfitting import backfit, first_priors
from clickgate.training.networks.linear.priors import Independent, LinearEvidence
from clickgate.training.networks.optimisers.row_optimiser import RowAdagrad
from clickgate.training.networks.trainer import Trainer

_USUAL_PENALTY, _PENALTY_SPREAD = 30.0, 30.0


def fit_linear_term(
    trainer: Trainer, encoder: Encoder, folder: Path, *, warm: bool = False
) -> LinearEvidence | None:
    """Fit and freeze the linear term, and return how firmly each weight is held.

    With `warm` it corrects an earlier model's weights. With `method: paper` it does nothing and returns None.
    """
    network = trainer.network
    linear, embeddings = map(trainer.tables.get, ("linear", "embeddings"))
    if not isinstance(linear, RowAdagrad):
        return None
    bias = network.bias.detach().cpu().numpy()
    outputs = trainer.training_outputs() if warm else np.full((len(trainer.rows), *bias.shape), bias)
    priors = [first_priors(encoder) for _ in trainer.losses]
    curvatures = backfit(trainer, encoder, priors, outputs, folder)
    precisions = np.empty_like(curvatures)
    for own_priors, own, found in zip(
        priors, by_objective(curvatures), by_objective(precisions), strict=True
    ):
        by_field = zip(own_priors, np.split(own, encoder.offsets[1:-1]), strict=True)
        found[:] = np.concatenate([prior.precisions(curvature) for prior, curvature in by_field])
    fitted = LinearEvidence(precisions, curvatures)
    # The embeddings are shared, so a field is held back only as far as every objective would hold it back.
    penalties = {
        field: min(prior.penalty for prior in of_field if isinstance(prior, Independent))
        for field, of_field in enumerate(zip(*priors, strict=True))
        if isinstance(of_field[0], Independent) and field not in encoder.histories.values()
    }
    linear.freeze(encoder.feature_count)
    if warm or not isinstance(embeddings, RowAdagrad):
        return fitted
    # A field that predicts little alone seldom predicts much in pairs. What a history lists is an exception.
    for field, penalty in penalties.items():
        factor = np.clip(penalty / _USUAL_PENALTY, 1 / _PENALTY_SPREAD, _PENALTY_SPREAD) ** 0.5
        embeddings.penalties[encoder.offsets[field] : encoder.offsets[field + 1]] *= factor
    if any(isinstance(module, FieldPairs) for module in network.modules()):
        # An objective whose loss counts less relearns less.
        relearned = [(1 - trainer.recipe.linear_share) * min(loss.weight, 1) for loss in trainer.losses]
        share = network.bias.new_tensor([1 - own for own in relearned]).view_as(network.bias)
        mean = network.bias.new_tensor(outputs.mean(0, dtype=np.float64))
        trainer.ranks.sum_in_place([mean])
        linear.table.weight.data *= share
        network.bias.data.mul_(share).add_((1 - share) * mean / trainer.ranks.size)
    return fitted
