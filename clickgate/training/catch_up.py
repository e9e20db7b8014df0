"""Lets a finished model learn newer rows, at a cost that follows those rows alone.

Values that the rows add join the vocabulary. The linear term takes Newton steps, with each weight held by
the evidence of the earlier rows. The rest takes one pass at a falling rate. What was pruned stays pruned.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from clickgate.config import Config
from clickgate.config.pruning import Part as PrunedPart
from clickgate.features.dataset import Dataset, Part
from clickgate.models.export import round_tables
from clickgate.models.families import FAMILIES
from clickgate.models.weights import Trained
from clickgate.training.evidence import evidence_of, for_vocabulary, resume
from clickgate.training.linear.backfitting import backfit
from clickgate.training.linear.priors import Anchored, LinearEvidence
from clickgate.training.objective import objective_of
from clickgate.training.optimisers.row_optimiser import RowAdagrad
from clickgate.training.pruning.pruner import Pruner
from clickgate.training.recipe import recipe_for
from clickgate.training.rows import encoding_to_disk
from clickgate.training.trainer import Trainer, calibrate, choose_device, outputs_of
from clickgate.training.warm_start import copy_weights, former_ids


def catch_up(
    model: Trained, sparsity: Mapping[str, float], dataset: Dataset, part: Part, config: Config, folder: Path
) -> Trained:
    """A copy of `model` that has also learned `part`. `folder` is for scratch files."""
    earlier_rows = round(float(model.evidence["counts"][: model.encoder.offsets[1]].sum(dtype=np.float64)))
    model = _with_new_values(model, dataset, part, config)
    network, objective = model.network.to(choose_device(config.training.device)), objective_of(model)
    level = network.bias.detach().clone()
    with encoding_to_disk(model.encoder, folder) as encode:
        rows = encode(dataset.frames(part))
        total = earlier_rows + len(rows)
        recipe = recipe_for(config, total).for_catching_up(len(rows), total)
        if "D" in sparsity:  # the few neurons that are left cannot stand in for each other
            recipe = replace(recipe, dropout=0.0)
        trainer = Trainer(network, model.encoder, rows, objective, recipe)
        resume(trainer, model.evidence)
        linear = _correct_linear_term(trainer, model, "L" in sparsity, folder)
        held = cast(dict[PrunedPart, float], dict(sparsity))
        with trainer.ranks.progress_bar("Catching up", trainer.steps_per_epoch) as advance:
            for _ in Pruner(trainer, config.pruning).hold(held, trainer.steps_per_epoch):
                advance(1)
        # The bias has followed these rows freely. Calibration moves it by no more than they prove.
        network.bias.data.copy_(level)
        round_tables(network, model.precision)
        calibrate(network, objective, rows, outputs_of(network, rows))
    network.cpu().eval()
    return replace(model, evidence=evidence_of(trainer, linear))


def _with_new_values(model: Trained, dataset: Dataset, part: Part, config: Config) -> Trained:
    if not model.network.vocabulary_can_grow:
        return replace(model, network=copy.deepcopy(model.network))
    encoder = model.encoder.grown_by(dataset.scan(part), config.encoding)
    layout = {"offsets": tuple(encoder.offsets.tolist()), "slot_fields": tuple(encoder.slot_fields.tolist())}
    shape = model.network.shape.model_copy(update=layout)
    network = FAMILIES[shape.family](shape)
    copy_weights(network, encoder, model)
    network.shift.copy_(model.network.shift)
    network.scale.copy_(model.network.scale)
    evidence = for_vocabulary(model.evidence, *former_ids(encoder, model.encoder))
    return replace(model, network=network, encoder=encoder, evidence=evidence)


def _correct_linear_term(
    trainer: Trainer, model: Trained, is_pruned: bool, folder: Path
) -> LinearEvidence | None:
    table, encoder = trainer.tables.get("linear"), model.encoder
    if not isinstance(table, RowAdagrad):
        return None
    prior, curvature = (model.evidence[name].astype(np.float64) for name in LinearEvidence._fields)
    precisions = prior + curvature
    if is_pruned:
        zeros = table.table.weight[: encoder.feature_count, 0].cpu().numpy() == 0
        precisions[zeros] = 1e30
    priors = [Anchored(own) for own in np.split(precisions, encoder.offsets[1:-1])]
    curvature += backfit(trainer, encoder, priors, trainer.training_outputs(), folder)
    if is_pruned:
        table.table.weight.data[np.flatnonzero(zeros)] = 0
    table.freeze(encoder.feature_count)
    return LinearEvidence(prior, curvature)
