"""Chooses the rates and passes that suit a data set: on a small one, one careful pass learns too little."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.config.ftrl import EmbeddingRates, Ftrl, Rates
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.errors import ClickgateError
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring.model import load
from clickgate.training.data.dataset import Dataset

logger = logging.getLogger(__name__)

_ROWS_A_TRIAL, _MOST_PASSES = 3_000_000, 12
_CHOSEN = ("embedding_size", "linear", "embeddings", "passes")
_BOLDER = (
    {"linear": Rates(alpha=0.1), "embeddings": EmbeddingRates(alpha=0.1, l1=0, min_count=1, start=0.05)},
    {
        "embedding_size": 16,
        "linear": Rates(alpha=0.1),
        "embeddings": EmbeddingRates(alpha=0.2, l1=0, l2=3, min_count=2, start=0.05),
    },
)
"""They are tried after the defaults, and win where pairs of features decide."""
_WORTH_A_PASS = 0.0005
"""The share by which the loss must fall."""


class Choice(NamedTuple):
    settings: Ftrl
    passes: int
    """Over all the rows, where `settings.passes` is over each frame."""
    loss: float = np.inf


def choose(dataset: Dataset, settings: Ftrl, seed: int, scratch: Path) -> Choice:
    """By the loss on validation rows. Rates that a user has set stay, and a large log gets one pass."""
    best, most = Choice(settings, 1), min(_ROWS_A_TRIAL // dataset.summary.train_rows, _MOST_PASSES)
    if not settings.choose or most < 2 or any(getattr(settings, n) != getattr(Ftrl(), n) for n in _CHOSEN):
        return best
    for changes in ({}, *_BOLDER):
        tried = settings.model_copy(update=changes)
        machine, before = FactorizationMachine(dataset.schema, tried, seed), np.inf
        for passes in range(1, most + 1):
            loss = _loss_after_a_pass(machine, dataset, scratch)
            if not loss < before * (1 - _WORTH_A_PASS):
                break
            before, best = (
                loss,
                Choice(tried, passes, loss) if loss < best.loss * (1 - _WORTH_A_PASS) else best,
            )
    scratch.unlink(missing_ok=True)
    logger.info(
        f"FTRL: {best.passes} passes at an embedding rate of {best.settings.embeddings.alpha} suit these rows"
    )
    return best


def _loss_after_a_pass(machine: FactorizationMachine, dataset: Dataset, scratch: Path) -> float:
    for frame in dataset.frames("train"):
        machine.learn(frame)
    try:
        machine.export(scratch)
    except ClickgateError:  # These rates are too bold for the rows.
        return np.inf
    model, rows = load(scratch.read_bytes()), pl.concat(dataset.frames("validation"))
    labels, weights, outputs = rows[LABEL].to_numpy(), rows[WEIGHT].to_numpy(), model.outputs(rows)
    # The level moves from hour to hour, and the export sets it anyway.
    return model.task.loss(
        labels, model.task.scores(outputs + model.task.offset(labels, outputs, weights)), weights
    )
