"""Trains the dense model."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.families import FAMILIES
from clickgate.models.network import Network, Shape
from clickgate.models.parts import FieldPairs
from clickgate.models.weights import Trained, load
from clickgate.objectives import by_objective, objectives_of
from clickgate.storage.manifest import CURVE_FILE, DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks import torchrun
from clickgate.training.networks.checkpoint import checkpoint_for
from clickgate.training.networks.epochs import Epochs
from clickgate.training.networks.evidence import evidence_of
from clickgate.training.networks.linear.linear_term import fit_linear_term
from clickgate.training.networks.linear.priors import LinearEvidence
from clickgate.training.networks.loss import losses_for
from clickgate.training.networks.ordering import Gain, visits_of
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.recipe import embedding_size, neurons_to_train, recipe_for
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.trainer import Trainer, calibrate, choose_device, outputs_of
from clickgate.training.networks.warm_start import copy_weights

_HISTORY_STRENGTH = 1.5
"""The first strength of a history's pair with its candidate. At first each item has only a small share of the
history, and under a usual strength the penalty would wear the embeddings away before they told anything."""


class _Run(NamedTuple):
    trainer: Trainer
    linear: LinearEvidence | None
    epochs: Epochs
    outputs: NDArray[np.float32]
    """Those of the best epoch's network for the validation rows."""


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
    # A family without embeddings reads a history as it reads any other list.
    histories = dataset.schema.histories if FAMILIES[config.model].embedded else {}
    encoder = Encoder.fit(dataset.scan("train"), dataset.schema.fields, config.encoding, histories)
    with encoding_to_disk(encoder, dataset.objectives, out) as encode:
        train, validation = encode(ranks.share(dataset.frames("train"))), encode(dataset.frames("validation"))

        def run_on(rows: EncodedRows, name: str, watch: Callable[[float], None] | None) -> _Run:
            trainer = new_trainer(config, encoder, rows, dataset.summary.train_rows)
            warm = _start(trainer, encoder, config, dataset, start_from)
            linear = fit_linear_term(trainer, encoder, out, warm=warm)
            epochs = Epochs(
                trainer, validation, checkpoint_for(checkpoints, name, dataset, config, start_from)
            )
            epochs.run(watch)
            ranks.check_weights_equal(trainer.network)
            return _Run(trainer, linear, epochs, outputs_of(epochs.best, validation))

        kept, facts = run_on(train, "fit", watch), {}
        if config.gate.measure == "grouped_auc":
            ranks.log("Training again, with a loss on the order of the rows of each user's visit")
            visits = visits_of(ranks.share(dataset.frames("train")), dataset.schema)
            ordered = run_on(replace(train, visits=visits), "fit-ordered", None)
            ours, theirs = (by_objective(run.outputs)[0] for run in (ordered, kept))
            gain = Gain.of(ours, theirs, kept.trainer.losses.main, validation.by_objective()[0], dataset)
            wins = ranks.broadcast(gain.wins(config.gate.entropy_margin))
            ranks.log(f"That gives {gain}, so it is {'kept' if wins else 'dropped'}")
            kept, facts = ordered if wins else kept, {"ordering_loss": float(wins)}
    trainer, linear, epochs, outputs = kept
    calibrate(epochs.best, trainer.losses, validation, outputs)
    loss, rows, main_outputs = trainer.losses.each(validation, outputs)[0]
    if ranks.is_first:
        (out / CURVE_FILE).write_text(json.dumps(epochs.progress.curve), encoding="utf-8")
        Trained(epochs.best, dataset.schema, encoder, evidence=evidence_of(trainer, linear)).save(
            out / DENSE_WEIGHTS_FILE
        )
    facts |= {"ranks": ranks.size, "bytes_a_step": trainer.sent_bytes} if ranks.size > 1 else {}
    return {
        f"dense_{loss.task.metric.lower()}": loss.metric(rows, main_outputs),
        "best_epoch": epochs.progress.best_epoch,
        "features": encoder.feature_count,
    } | facts


def _start(
    trainer: Trainer, encoder: Encoder, config: Config, dataset: Dataset, start_from: Path | None
) -> bool:
    """Give the network its first weights and neurons. Returns whether they are an earlier model's."""
    warm = start_from is not None and copy_weights(trainer.network, encoder, load(start_from))
    for mlp in trainer.mlps:
        widths = [neurons_to_train(config, dataset.summary.train_rows, width) for width in mlp.widths]
        (mlp.revive_neurons if warm else mlp.keep_neurons)(widths)
    if warm:
        trainer.ranks.log("Starting from an earlier model's weights")
    elif start_from:
        trainer.ranks.log("The champion has other columns or another shape, so training starts afresh")
    return warm


def new_network(config: Config, encoder: Encoder) -> Network:
    shape = Shape(
        family=config.model,
        offsets=tuple(map(int, encoder.offsets)),
        slot_fields=tuple(map(int, encoder.slot_fields)),
        embedding_size=embedding_size(config, len(encoder.fields), encoder.feature_count),
        histories=encoder.histories,
        objectives=len(config.objective_names),
        **config.training.model_dump(include=set(Shape.model_fields) - {"embedding_size"}),
    )
    torch.manual_seed(config.seed % 2**32)
    network = FAMILIES[config.model](shape)
    if isinstance(pairs := getattr(network, "pairs", None), FieldPairs):
        for history, listed in shape.histories.items():
            pairs.set_strength(history, listed, _HISTORY_STRENGTH)
    return network


def new_trainer(config: Config, encoder: Encoder, train: EncodedRows, total_rows: int) -> Trainer:
    """A trainer for a new network. `train` is this rank's share of `total_rows`."""
    ranks, network = Ranks.current(), new_network(config, encoder).to(choose_device(config.training.device))
    losses = ranks.broadcast(losses_for(objectives_of(config.log_schema), train))
    trainer = Trainer(network, encoder, train, losses, recipe_for(config, total_rows))
    network.bias.data.view(-1).copy_(torch.tensor([loss.first_bias for loss in losses]))
    if trainer.recipe.adaptive and network.embedded:
        trainer.feature_counts.start_numbers_in_order(network.named_tables()["embeddings"].weight)
    return trainer
