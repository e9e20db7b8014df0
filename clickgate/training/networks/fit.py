"""Trains the dense model."""

import json
from collections.abc import Callable
from pathlib import Path

import torch

from clickgate.config import Config
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.families import FAMILIES
from clickgate.models.network import Network, Shape
from clickgate.models.weights import Trained, load
from clickgate.objectives import objectives_of
from clickgate.storage.manifest import CURVE_FILE, DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks import torchrun
from clickgate.training.networks.checkpoint import checkpoint_for
from clickgate.training.networks.epochs import Epochs
from clickgate.training.networks.evidence import evidence_of
from clickgate.training.networks.linear.linear_term import fit_linear_term
from clickgate.training.networks.loss import losses_for
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.recipe import embedding_size, neurons_to_train, recipe_for
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.trainer import Trainer, calibrate, choose_device, outputs_of
from clickgate.training.networks.warm_start import copy_weights


def fit(
    dataset: Dataset,
    config: Config,
    out: Path,
    *,
    start_from: Path | None = None,
    checkpoints: Path | None = None,
    watch: Callable[[float], None] | None = None,
) -> dict[str, float]:
    """Train `config.model` and write `out/DENSE_WEIGHTS_FILE`. Returns figures about the run.

    `start_from` is an earlier model's weights file. `checkpoints` is a folder that outlives a killed run.
    """
    out.mkdir(parents=True, exist_ok=True)
    ranks = Ranks.current()
    if ranks.size < config.training.ranks:
        return dict(torchrun.launch("fit", dataset, config, out, start_from, checkpoints))
    encoder = Encoder.fit(dataset.scan("train"), dataset.schema.fields, config.encoding)
    with encoding_to_disk(encoder, dataset.objectives, out) as encode:
        train, validation = encode(ranks.share(dataset.frames("train"))), encode(dataset.frames("validation"))
        trainer = new_trainer(config, encoder, train, dataset.summary.train_rows)
        network = trainer.network
        warm = start_from is not None and copy_weights(network, encoder, load(start_from))
        for mlp in trainer.mlps:
            widths = [neurons_to_train(config, dataset.summary.train_rows, width) for width in mlp.widths]
            (mlp.revive_neurons if warm else mlp.keep_neurons)(widths)
        if warm:
            ranks.log("Starting from an earlier model's weights")
        elif start_from:
            ranks.log("The champion has other columns or another shape, so training starts afresh")
        linear = fit_linear_term(trainer, encoder, out, warm=warm)
        epochs = Epochs(trainer, validation, checkpoint_for(checkpoints, "fit", dataset, config, start_from))
        epochs.run(watch)
        ranks.check_weights_equal(network)
        outputs = outputs_of(epochs.best, validation)
    calibrate(epochs.best, trainer.losses, validation, outputs)
    loss, rows, main_outputs = trainer.losses.each(validation, outputs)[0]
    if ranks.is_first:
        (out / CURVE_FILE).write_text(json.dumps(epochs.progress.curve), encoding="utf-8")
        Trained(epochs.best, dataset.schema, encoder, evidence=evidence_of(trainer, linear)).save(
            out / DENSE_WEIGHTS_FILE
        )
    return {
        f"dense_{loss.task.metric.lower()}": loss.metric(rows, main_outputs),
        "best_epoch": epochs.progress.best_epoch,
        "features": encoder.feature_count,
    } | ({"ranks": ranks.size, "bytes_a_step": trainer.sent_bytes} if ranks.size > 1 else {})


def new_network(config: Config, encoder: Encoder) -> Network:
    shape = Shape(
        family=config.model,
        offsets=tuple(map(int, encoder.offsets)),
        slot_fields=tuple(map(int, encoder.slot_fields)),
        embedding_size=embedding_size(config, len(encoder.fields), encoder.feature_count),
        objectives=len(config.objective_names),
        **config.training.model_dump(include=set(Shape.model_fields) - {"embedding_size"}),
    )
    torch.manual_seed(config.seed % 2**32)
    return FAMILIES[config.model](shape)


def new_trainer(config: Config, encoder: Encoder, train: EncodedRows, total_rows: int) -> Trainer:
    """A trainer for a new network. `train` is this rank's share of `total_rows`."""
    ranks, network = Ranks.current(), new_network(config, encoder).to(choose_device(config.training.device))
    losses = ranks.broadcast(losses_for(objectives_of(config.log_schema), train))
    trainer = Trainer(network, encoder, train, losses, recipe_for(config, total_rows))
    network.bias.data.view(-1).copy_(torch.tensor([loss.first_bias for loss in losses]))
    if trainer.recipe.adaptive and network.embedded:
        trainer.feature_counts.start_numbers_in_order(network.named_tables()["embeddings"].weight)
    return trainer
