"""Trains the dense model, with weight averaging and early stopping on validation rows."""

import copy
import itertools
from pathlib import Path

import torch

from clickgate.config import Config
from clickgate.features.dataset import Dataset
from clickgate.features.encoder import Encoder
from clickgate.models.families import FAMILIES
from clickgate.models.network import Network, Shape
from clickgate.models.objective import objective_for
from clickgate.models.recipe import recipe_for
from clickgate.models.rows import Rows, spool
from clickgate.models.trainer import Trainer, calibrate, choose_device, feature_counts, outputs_of
from clickgate.models.weights import Trained
from clickgate.progress import progress_bar, say
from clickgate.registry.manifest import DENSE_WEIGHTS_FILE

_SNAPSHOTS_PER_EPOCH = 16


def fit(
    dataset: Dataset,
    config: Config,
    out: Path,
    *,
    start_from: Path | None = None,
    checkpoints: Path | None = None,
) -> dict[str, float]:
    """Train `config.model` and write `out/DENSE_WEIGHTS_FILE`. Returns figures about the run."""
    out.mkdir(parents=True, exist_ok=True)
    encoder = Encoder.fit(dataset.scan("train"), dataset.schema.fields, config.encoding)
    with spool(encoder, out) as encode:
        train, validation = encode(dataset.frames("train")), encode(dataset.frames("validation"))
        objective = objective_for(dataset.schema.task, train)
        network = new_network(config, encoder).to(choose_device(config.training.device))
        network.bias.data.fill_(objective.start(train))
        trainer = Trainer(network, objective, recipe_for(config, len(train)), feature_counts(network, train))
        best, epoch = _train(trainer, train, validation)
        calibrate(best, objective, validation)
        measure = objective.measure(validation, outputs_of(best, validation))
    Trained(best, dataset.schema, encoder).save(out / DENSE_WEIGHTS_FILE)
    return {
        f"validation_{objective.name.lower()}": measure,
        "best_epoch": epoch,
        "features": encoder.feature_count,
    }


def new_network(config: Config, encoder: Encoder) -> Network:
    shape = Shape(
        family=config.model,
        offsets=tuple(map(int, encoder.offsets)),
        slot_fields=tuple(map(int, encoder.slot_fields)),
        **config.training.model_dump(include=set(Shape.model_fields)),
    )
    torch.manual_seed(config.seed)
    return FAMILIES[config.model](shape)


def _train(trainer: Trainer, train: Rows, validation: Rows) -> tuple[Network, int]:
    recipe, objective = trainer.recipe, trainer.objective
    steps = train.steps_per_epoch(recipe.batch_size)
    batches = train.shuffled(recipe.batch_size, recipe.seed)
    average = copy.deepcopy(trainer.network)
    best, best_epoch, best_loss, snapshots = average, 0, float("inf"), 0
    for epoch in range(1, recipe.epochs + 1):
        with progress_bar(f"Epoch {epoch}", steps) as advance:
            for batch in itertools.islice(batches, steps):
                trainer.step(batch)
                if trainer.steps % max(steps // _SNAPSHOTS_PER_EPOCH, 1) == 0:
                    snapshots += 1
                    for mean, weight in zip(average.parameters(), trainer.network.parameters(), strict=True):
                        mean.data.lerp_(weight.data, 4 / (snapshots + 3))
                advance(1)
        outputs = outputs_of(average, validation)
        loss = objective.loss(validation, outputs)
        say(f"Epoch {epoch}: validation {objective.name} {objective.measure(validation, outputs):.4f}")
        if loss < best_loss:
            best, best_epoch, best_loss = copy.deepcopy(average), epoch, loss
        if epoch - best_epoch >= recipe.patience:
            break
    return best, best_epoch
