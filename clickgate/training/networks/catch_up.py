"""Lets a finished model learn newer rows, at a cost that follows those rows alone.

Values that the rows add join the vocabulary. The linear term takes Newton steps, with each weight held by
the evidence of the earlier rows. The rest takes one pass at a falling rate, and keeps as much of that
change as the rows prove useful. What was pruned stays pruned.

Catching up leaves the mean score where it was, since a few rows would throw it about. `levelled` moves it.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.pruning import Part as PrunedPart
from clickgate.config.schema import WEIGHT
from clickgate.models.export import round_tables
from clickgate.models.families import FAMILIES
from clickgate.models.weights import Trained
from clickgate.objectives import Objectives, by_objective
from clickgate.objectives.metrics import AnyFloats
from clickgate.scoring.level import Level
from clickgate.training.data.dataset import Dataset, Part
from clickgate.training.first_level import level_on_training_rows
from clickgate.training.networks.evidence import evidence_of, for_vocabulary, resume
from clickgate.training.networks.linear.backfitting import backfit
from clickgate.training.networks.linear.priors import Anchored, LinearEvidence
from clickgate.training.networks.loss import losses_of
from clickgate.training.networks.optimisers.row_optimiser import RowAdagrad
from clickgate.training.networks.proving import Proof
from clickgate.training.networks.pruning.pruner import Pruner
from clickgate.training.networks.recipe import recipe_for
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.trainer import Trainer, choose_device, outputs_of
from clickgate.training.networks.warm_start import copy_weights, former_ids

_OTHER_ROWS = 5_000
_MOST_OPTIMISM = 0.04
"""In logits: how much more the mean output may move on rows that were just learned than on others."""


def levelled(model: Trained, dataset: Dataset) -> Trained:
    """A copy of `model` whose level also follows the rows of `dataset`.

    A model without a level has just learned the training rows. To one with a level all the rows are new.
    """
    parts: list[Part] = ["train", "validation"] if model.levels else ["validation"]
    known = model.levels or [
        level_on_training_rows(dataset, objective, model.outputs_for(objective))
        for objective in model.objectives
    ]
    return _levelled(model, known, lambda: chain.from_iterable(map(dataset.frames, parts)))


def levelled_on(model: Trained, rows: pl.DataFrame) -> Trained:
    """A copy of `model` whose level also follows `rows`, which it has not learned."""
    return _levelled(model, model.levels or [Level.unknown()] * len(model.objectives), lambda: [rows])


def _levelled(
    model: Trained, known: Sequence[Level], frames: Callable[[], Iterable[pl.DataFrame]]
) -> Trained:
    network, levels = copy.deepcopy(model.network), []
    for place, objective in enumerate(model.objectives):
        level = known[place].after(
            objective, model.schema.columns.user, frames(), model.outputs_for(objective)
        )
        network.shift.view(-1)[place] += level.offset
        levels.append(level.applied())
    return replace(model, network=network, levels=tuple(levels))


def with_late_events(
    model: Trained, sparsity: Mapping[str, float], dataset: Dataset, config: Config, folder: Path
) -> Trained:
    """A copy of `model` in which the further objectives' linear terms have learned the `late` rows."""
    if not dataset.shards("late") or "prior" not in model.evidence:
        return model
    model = replace(model, network=copy.deepcopy(model.network))
    # Their labels say what has changed, so whether one objective has followed another is in them already.
    unlinked = Objectives(replace(objective, after=None) for objective in model.objectives)
    late, usual = (dataset.scan(part).select(pl.mean(WEIGHT)).collect().item() for part in ("late", "train"))
    with encoding_to_disk(model.encoder, unlinked, folder) as encode:
        rows, others = encode(dataset.frames("late")), encode([_rows_beside(dataset, "train")])
        rows = replace(rows, weights=rows.weights * (late / (usual or 1)), parents=model.objectives.parents)
        with _keeping_the_level(model, others, others):
            trainer = Trainer(
                model.network, model.encoder, rows, losses_of(model), recipe_for(config, len(rows))
            )
            linear = _correct_linear_term(trainer, model, "L" in sparsity, folder, first_objective=1)
    model.network.eval()
    assert linear is not None
    return replace(model, evidence=model.evidence | {"curvature": linear.curvature.astype(np.float32)})


def catch_up(
    model: Trained, sparsity: Mapping[str, float], dataset: Dataset, part: Part, config: Config, folder: Path
) -> Trained:
    """A copy of `model` that has also learned `part`. `folder` is for scratch files."""
    earlier_rows = _rows_learned(model)
    model = _with_new_values(model, dataset, part, config)
    network = model.network.to(choose_device(config.training.device))
    with encoding_to_disk(model.encoder, model.objectives, folder) as encode:
        rows, others = encode(dataset.frames(part)), encode([_rows_beside(dataset, part)])
        total = earlier_rows + len(rows)
        recipe = recipe_for(config, total).for_catching_up(len(rows), total)
        if "D" in sparsity:  # the few neurons that are left cannot stand in for each other
            recipe = replace(recipe, dropout=0.0)
        with _keeping_the_level(model, rows, others):
            trainer = Trainer(network, model.encoder, rows, losses_of(model).balanced(rows), recipe)
            resume(trainer, model.evidence)
            linear = _correct_linear_term(trainer, model, "L" in sparsity, folder)
            held, proof = cast(dict[PrunedPart, float], dict(sparsity)), Proof(trainer)
            with trainer.ranks.progress_bar("Catching up", trainer.steps_per_epoch) as advance:
                for _ in Pruner(trainer, config.pruning).hold(held, trainer.steps_per_epoch):
                    proof.check()
                    advance(1)
            proof.keep_proven_share()
            round_tables(network, model.precision)
    network.cpu().eval()
    return replace(model, evidence=evidence_of(trainer, linear))


def _rows_learned(model: Trained) -> int:
    """Each row has counted once in most fields, and more often in a list or in what a history lists."""
    offsets = model.encoder.offsets
    by_field = np.add.reduceat(model.evidence["counts"][: offsets[-1]], offsets[:-1], dtype=np.float64)
    return round(np.delete(by_field, list(model.encoder.histories)).min())


def _rows_beside(dataset: Dataset, part: Part) -> pl.DataFrame:
    """The rows of the other part that are nearest in time."""
    if part == "train":
        return dataset.scan("validation").head(_OTHER_ROWS).collect()
    return pl.concat(dataset.newest_frames(_OTHER_ROWS))


@contextmanager
def _keeping_the_level(model: Trained, rows: EncodedRows, others: EncodedRows) -> Iterator[None]:
    """After the block has learned `rows`, shift the network so that its mean score is what it was.

    Rows that were just learned overstate the change, and over many retrains that would add up. So `others`
    decide, as far as that can explain their difference. Beyond it they are other traffic than `rows`.
    """
    network, losses = model.network, losses_of(model)

    def outputs(of: EncodedRows) -> list[AnyFloats]:
        both = zip(losses, by_objective(outputs_of(network, of)), strict=True)
        return [loss.shift + loss.scale * own for loss, own in both]

    bias, before = network.bias.detach().clone(), [outputs(one) for one in (rows, others)]
    yield
    network.bias.data.copy_(bias)
    after = [outputs(one) for one in (rows, others)]
    for place, (objective, measured) in enumerate(zip(model.objectives, rows.by_objective(), strict=True)):
        task = objective.task
        own, other = (
            task.level_error(task.scores(then[place]), now[place], one.weights).value
            for one, then, now in zip((rows, others), before, after, strict=True)
        )
        limit = _MOST_OPTIMISM * task.level_unit(measured.targets)
        network.shift.view(-1)[place] += min(max(other, own - limit), own + limit)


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
    trainer: Trainer, model: Trained, is_pruned: bool, folder: Path, first_objective: int = 0
) -> LinearEvidence | None:
    table, encoder = trainer.tables.get("linear"), model.encoder
    if not isinstance(table, RowAdagrad):
        return None
    prior, curvature = (model.evidence[name].astype(np.float64) for name in LinearEvidence._fields)
    precisions = prior + curvature
    if is_pruned:
        zeros = table.table.weight[: encoder.feature_count].cpu().numpy() == 0
        precisions[zeros.reshape(precisions.shape)] = 1e30
    priors = [
        [Anchored(own) for own in np.split(of_objective, encoder.offsets[1:-1])]
        if place >= first_objective
        else []
        for place, of_objective in enumerate(by_objective(precisions))
    ]
    curvature += backfit(trainer, encoder, priors, trainer.training_outputs(), folder)
    if is_pruned:
        table.table.weight.data[np.nonzero(zeros)] = 0
    table.freeze(encoder.feature_count)
    return LinearEvidence(prior, curvature)
