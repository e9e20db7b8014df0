"""Prunes a dense model one part after another, and keeps the last stage that is accurate enough."""

import copy
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from clickgate.config import Config
from clickgate.config.pruning import Precision
from clickgate.config.values import Frozen
from clickgate.models.export import compile_model, round_tables
from clickgate.models.mlp import Mlp
from clickgate.models.weights import Trained, load
from clickgate.objectives.metrics import AnyFloats
from clickgate.scoring.file import within
from clickgate.scoring.model import load as load_compiled
from clickgate.scoring.timing import microseconds_per_row
from clickgate.storage.manifest import (
    DENSE_WEIGHTS_FILE,
    MODEL_FILE,
    PRUNED_WEIGHTS_FILE,
    Pruned,
    Stage,
    sparsity_label,
)
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks import torchrun
from clickgate.training.networks.checkpoint import Checkpoint, Tensors, checkpoint_for, restore
from clickgate.training.networks.optimisers.row_optimiser import RowAdagrad
from clickgate.training.networks.pruning.distillation import distilled, for_distillation
from clickgate.training.networks.pruning.magnitude import sparsity_of
from clickgate.training.networks.pruning.pruner import Pruner, StagePlan
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.recipe import recipe_for
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.trainer import Trainer, calibrate, choose_device, outputs_of

_TIMING_ROWS = 2048
_ONE_SIDED_95 = 1.645


class _Progress(Frozen):
    steps: int
    stages: tuple[Stage, ...]
    precision: Precision


def prune(
    dataset: Dataset, dense: Path, config: Config, out: Path, *, checkpoints: Path | None = None
) -> Pruned:
    """Prune the model in the folder `dense` and write `out/PRUNED_WEIGHTS_FILE`."""
    out.mkdir(parents=True, exist_ok=True)
    ranks = Ranks.current()
    if ranks.size < config.training.ranks:
        return Pruned.model_validate(torchrun.launch("prune", dataset, config, out, dense, checkpoints))
    parent = load(dense / DENSE_WEIGHTS_FILE)
    parent.network.to(choose_device(config.training.device))
    with encoding_to_disk(parent.encoder, parent.objectives, out) as encode:
        wanted = recipe_for(config, dataset.summary.train_rows).pruning_rows
        train, validation = (
            encode(ranks.share(dataset.newest_frames(wanted))),
            encode(dataset.frames("validation")),
        )
        trainer = pruning_trainer(parent, train, config, dataset.summary.train_rows)
        stages = _Stages(parent, trainer, config, dataset, validation)
        # The stages are planned in steps, whose number may differ with that of the ranks.
        name = f"prune-{trainer.steps_per_epoch}-{trainer.batch_size * ranks.size}"
        stages.run(checkpoint_for(checkpoints, name, dataset, config, dense / DENSE_WEIGHTS_FILE))
        ranks.check_weights_equal(trainer.network)
        if ranks.is_first:
            stages.kept.save(out / PRUNED_WEIGHTS_FILE)
        return stages.outcome()


def pruning_trainer(parent: Trained, train: EncodedRows, config: Config, total_rows: int) -> Trainer:
    """A trainer for a copy of `parent`, whose targets are a blend of the parent's scores and the labels."""
    share = config.pruning.distillation
    recipe = recipe_for(config, total_rows).for_pruning(share)
    trainer = Trainer(copy.deepcopy(parent.network), parent.encoder, train, for_distillation(parent), recipe)
    # The linear term only has to learn if it is pruned itself. Labels would undo what its priors did.
    learns = share == 1 and "L" in config.pruning.targets
    if not learns and isinstance(linear := trainer.tables.get("linear"), RowAdagrad):
        linear.freeze(parent.encoder.feature_count)
    if share:
        trainer.rows, trainer.losses = distilled(trainer, share)
    return trainer


class _Stages:
    def __init__(
        self, parent: Trained, trainer: Trainer, config: Config, dataset: Dataset, validation: EncodedRows
    ) -> None:
        self._trainer, self._settings, self._validation = trainer, config.pruning, validation
        self._tolerance = (
            config.gate.margin / 2 if config.pruning.tolerance is None else config.pruning.tolerance
        )
        self._sample = dataset.scan("validation").head(_TIMING_ROWS).collect()
        self._pruner = Pruner(trainer, config.pruning)
        self.kept = parent
        self._parent_outputs = outputs_of(parent.network, validation)
        self._stages = [self._calibrate_and_measure("dense", parent, {}, self._parent_outputs)]

    def run(self, checkpoint: Checkpoint) -> None:
        trainer = self._trainer
        if saved := checkpoint.load(_Progress):
            trainer.steps, self._stages = saved[0].steps, list(saved[0].stages)
            self.kept = replace(self.kept, precision=saved[0].precision)
            restore(self._state(), saved[1])
            trainer.ranks.log(f"Resuming pruning after step {trainer.steps:,}")
        for plan in self._pruner.plans[len(self._stages) - 1 :]:
            with trainer.ranks.progress_bar(
                f"Pruning {' '.join(plan.targets)}", plan.end - trainer.steps
            ) as advance:
                for _ in self._pruner.take_steps(plan):
                    progress = _Progress(
                        steps=trainer.steps, stages=tuple(self._stages), precision=self.kept.precision
                    )
                    checkpoint.save(progress, self._state)
                    advance(1)
            self._check(plan)

    def outcome(self) -> Pruned:
        facts = {}
        network = copy.deepcopy(self.kept.network)
        for mlp in (module for module in network.modules() if isinstance(module, Mlp)):
            facts["alive_neurons"] = float(sum(int(layer.sum()) for layer in mlp.alive()))
            mlp.output.data.zero_()
            loss, rows, outputs = self._trainer.losses.each(
                self._validation, outputs_of(network, self._validation)
            )[0]
            facts[f"{loss.task.metric.lower()}_without_mlp"] = loss.metric(rows, loss.centred(rows, outputs))
        sparsity = [stage.sparsity for stage in self._stages if stage.held][-1]
        return Pruned(stages=tuple(self._stages), sparsity=sparsity, facts=facts)

    def _check(self, plan: StagePlan) -> None:
        """Measure a finished stage, and keep it if it holds. If it does not, a later one may yet recover."""
        losses, network = self._trainer.losses, copy.deepcopy(self._trainer.network)
        model = replace(
            self.kept, network=network, precision=round_tables(network, self._settings.embedding_precision)
        )
        reached = {part: round(sparsity_of(self._pruner.parts[part]), 3) for part in plan.targets}
        sparsity = self._stages[-1].sparsity | reached
        outputs = outputs_of(network, self._validation)
        stage = self._calibrate_and_measure(sparsity_label(sparsity), model, sparsity, outputs)
        held = losses.main.shortfall(stage.measure, self._stages[0].measure) <= self._tolerance
        held = held and not self._surely_loses_a_further_objective(outputs)
        self._stages.append(stage.model_copy(update={"held": held}))
        verdict = "holds" if held else "is too far behind its dense parent"
        self._trainer.ranks.log(
            f"{stage.name} {verdict}: validation {losses.in_words([stage.measure, *stage.further.values()])}"
        )
        if held:
            self.kept = model

    def _surely_loses_a_further_objective(self, outputs: AnyFloats) -> bool:
        """A rare objective's measure is too noisy to be held to the tolerance as it stands."""
        ours, parents = (
            self._trainer.losses.each(self._validation, one)[1:] for one in (outputs, self._parent_outputs)
        )
        for (loss, rows, own), (_, _, theirs) in zip(ours, parents, strict=True):
            labels, weights = rows.targets.astype(np.float64), rows.weights.astype(np.float64)
            if loss.task.evidence(labels[weights > 0]):
                now, before = (
                    loss.task.quality(labels, loss.scores(loss.centred(rows, one)), weights)
                    for one in (own, theirs)
                )
                if (now - before).estimate().interval(_ONE_SIDED_95)[1] < -self._tolerance:
                    return True
        return False

    def _calibrate_and_measure(
        self, name: str, model: Trained, sparsity: dict[str, float], outputs: AnyFloats
    ) -> Stage:
        calibrate(model.network, self._trainer.losses, self._validation, outputs)
        each = self._trainer.losses.each(self._validation, outputs)
        measure, *further = (loss.metric(rows, loss.centred(rows, own)) for loss, rows, own in each)
        with tempfile.TemporaryDirectory() as folder:
            compile_model(model, Path(folder) / MODEL_FILE)
            compiled = load_compiled((Path(folder) / MODEL_FILE).read_bytes())
        return Stage(
            name=name,
            sparsity=sparsity,
            measure=measure,
            further=dict(zip(model.objectives.names[1:], further, strict=True)),
            weight_bytes=compiled.weight_bytes,
            microseconds_per_row=microseconds_per_row(compiled, self._sample),
        )

    def _state(self) -> Tensors:
        return self._trainer.state() | within("kept", self.kept.network.state_dict())
