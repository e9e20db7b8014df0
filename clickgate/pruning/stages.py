"""Prunes a dense model one part after another, and keeps the last stage that holds."""

import copy
import itertools
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.features.dataset import Dataset
from clickgate.models.export import compile_model, narrow
from clickgate.models.mlp import Mlp
from clickgate.models.objective import objective_for
from clickgate.models.recipe import recipe_for
from clickgate.models.rows import spool
from clickgate.models.trainer import Trainer, calibrate, choose_device, feature_counts, outputs_of
from clickgate.models.weights import Trained, load
from clickgate.progress import progress_bar, say
from clickgate.pruning.magnitude import ROUND_STEPS, prune_exactly, prune_roughly, scheduled, sparsity_of
from clickgate.registry.manifest import DENSE_WEIGHTS_FILE, MODEL_FILE, PRUNED_WEIGHTS_FILE, Stage
from clickgate.scoring.model import load as load_compiled
from clickgate.scoring.timing import microseconds_per_row


class Pruned(Frozen):
    stages: tuple[Stage, ...]
    sparsity: dict[str, float]
    facts: dict[str, float]


def prune(
    dataset: Dataset, dense: Path, config: Config, out: Path, *, checkpoints: Path | None = None
) -> Pruned:
    """Prune the model in the folder `dense` and write `out/PRUNED_WEIGHTS_FILE`."""
    out.mkdir(parents=True, exist_ok=True)
    parent, settings = load(dense / DENSE_WEIGHTS_FILE), config.pruning
    tolerance = config.gate.margin / 2 if settings.tolerance is None else settings.tolerance
    sample = dataset.scan("validation").head(2048).collect()
    with spool(parent.encoder, out) as encode:
        train, validation = encode(dataset.frames("train")), encode(dataset.frames("validation"))
        objective = objective_for(dataset.schema.task, train)
        network = copy.deepcopy(parent.network.to(choose_device(config.training.device)))

        def describe(name: str, model: Trained, sparsity: dict[str, float]) -> Stage:
            compile_model(model, out / MODEL_FILE)
            compiled = load_compiled((out / MODEL_FILE).read_bytes())
            (out / MODEL_FILE).unlink()
            return Stage(
                name=name,
                sparsity=sparsity,
                measure=objective.measure(validation, outputs_of(model.network, validation)),
                weight_bytes=compiled.weight_bytes,
                microseconds_per_row=microseconds_per_row(compiled, sample),
            )

        share = settings.distillation
        train = train.aiming_at(
            share * objective.link(outputs_of(network, train)) + (1 - share) * train.targets
        )
        recipe = recipe_for(config, len(train))
        tables = {name: replace(t, penalty=t.penalty * (1 - share)) for name, t in recipe.tables.items()}
        trainer = Trainer(network, objective, replace(recipe, tables=tables), feature_counts(network, train))
        parts = network.prunable()
        targets = {part: target for part, target in settings.targets.items() if part in parts}
        steps = max(
            round(recipe.pruning_epochs * train.steps_per_epoch(recipe.batch_size) / max(len(targets), 1)), 2
        )
        batches = train.shuffled(recipe.batch_size, recipe.seed + 1)
        stages, kept, masks = [describe("dense", parent, {})], parent, list[tuple[Tensor, Tensor]]()
        sparsity: dict[str, float] = {}
        for part, target in targets.items():
            ramp = round(steps * 0.6)
            with progress_bar(f"Pruning {part}", steps) as advance:
                for step, batch in enumerate(itertools.islice(batches, steps), 1):
                    trainer.step(batch, min(1, (steps - step + 1) / (steps - ramp)))
                    for weight, mask in masks:
                        weight.data.mul_(mask)
                    for weight in parts[part]:
                        if step == ramp:
                            prune_exactly(weight, target)
                            if weight.requires_grad:
                                masks.append((weight, (weight != 0).float()))
                            else:
                                trainer.tables["embeddings" if part == "F" else "linear"].keep_zeros = True
                        elif step < ramp and step % ROUND_STEPS == 0:
                            prune_roughly(weight, scheduled(target, step / ramp))
                    advance(1)
            frozen = copy.deepcopy(network)
            model = replace(parent, network=frozen, precision=narrow(frozen, settings.embedding_precision))
            calibrate(frozen, objective, validation)
            reached = {**stages[-1].sparsity, part: round(sparsity_of(parts[part]), 4)}
            stage = describe(" ".join(f"{p}-{100 * targets[p]:g}" for p in reached), model, reached)
            held = objective.shortfall(stage.measure, stages[0].measure) <= tolerance
            stages.append(stage.model_copy(update={"held": held}))
            say(f"{stage.name}: validation {objective.name} {stage.measure:.4f}, held: {held}")
            if held:
                kept, sparsity = model, reached
        kept.save(out / PRUNED_WEIGHTS_FILE)
        facts = {}
        if isinstance(mlp := getattr(kept.network, "mlp", None), Mlp):
            facts["alive_neurons"] = float(sum(int(layer.sum()) for layer in mlp.alive()))
            mlp.output.data.zero_()
            facts[f"{objective.name.lower()}_without_mlp"] = objective.measure(
                validation, outputs_of(kept.network, validation)
            )
    return Pruned(stages=tuple(stages), sparsity=sparsity, facts=facts)
