"""Chooses the rates and passes that suit a data set: on a small one, one careful pass learns too little."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.config.ftrl import EmbeddingRates, Ftrl, Rates
from clickgate.config.schema import WEIGHT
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
"""Settings that are tried after the defaults. They win where pairs of features decide."""
_WORTH_A_PASS = 0.0005
"""The share by which the loss must fall for another pass, or other settings, to be preferred."""


class Choice(NamedTuple):
    settings: Ftrl
    passes: int
    """Passes over all the rows, whereas `settings.passes` repeats each frame."""
    loss: float = np.inf


def choose(dataset: Dataset, settings: Ftrl, seed: int, scratch: Path) -> Choice:
    """Choose by the loss on validation rows. A user's own rates stay, and a large log gets one pass."""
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
            before = loss
            if loss < best.loss * (1 - _WORTH_A_PASS):
                best = Choice(tried, passes, loss)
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
    labels, weights = rows[model.objectives.main.column].to_numpy(), rows[WEIGHT].to_numpy()
    outputs = model.outputs(rows)
    # The level moves from hour to hour, and the export sets it anyway.
    return model.task.loss(
        labels, model.task.scores(outputs + model.task.offset(labels, outputs, weights)), weights
    )
