"""Trains, prunes and compiles a model outside the pipeline, for comparisons and experiments."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.config.values import Frozen
from clickgate.features.dataset import Dataset
from clickgate.gate.intervals import auc_interval
from clickgate.gate.measures import Measures, measure
from clickgate.models.export import compile_weights
from clickgate.models.fit import fit
from clickgate.pruning.stages import prune
from clickgate.registry.manifest import DENSE_WEIGHTS_FILE, MODEL_FILE, PARENT_FILE, PRUNED_WEIGHTS_FILE
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.timing import microseconds_per_row


class Assessment(Frozen):
    measures: Measures
    auc_interval: tuple[float, float] | None
    """95%."""
    weight_bytes: int
    microseconds_per_row: float


def train_dense(dataset: Dataset, config: Config, folder: Path) -> CompiledModel:
    if config.model == "fm-ftrl":
        from clickgate.online.fit import fit as fit_ftrl

        folder.mkdir(parents=True, exist_ok=True)
        fit_ftrl(dataset, config, folder)
        return load((folder / MODEL_FILE).read_bytes())
    fit(dataset, config, folder)
    compile_weights(folder / DENSE_WEIGHTS_FILE, folder / PARENT_FILE)
    return load((folder / PARENT_FILE).read_bytes())


def train_pruned(dataset: Dataset, config: Config, folder: Path) -> tuple[CompiledModel, dict[str, float]]:
    """Prune what `train_dense` left in `folder`. Returns the stage that was kept, and its sparsity."""
    pruned = prune(dataset, folder, config, folder)
    compile_weights(folder / PRUNED_WEIGHTS_FILE, folder / MODEL_FILE)
    return load((folder / MODEL_FILE).read_bytes()), pruned.sparsity


def assess(model: CompiledModel, frames: Iterable[pl.DataFrame]) -> Assessment:
    """On joined rows, of which there must be some."""
    columns, microseconds = [], None
    for frame in frames:
        columns.append(np.stack([frame[LABEL].to_numpy(), model.score(frame), frame[WEIGHT].to_numpy()]))
        microseconds = microseconds or microseconds_per_row(model, frame)
    labels, scores, weights = np.concatenate(columns, axis=1)
    measures = measure(labels, scores, weights, task=model.schema.task)
    return Assessment(
        measures=measures,
        auc_interval=None if measures.auc is None else auc_interval(labels, scores, weights),
        weight_bytes=model.weight_bytes,
        microseconds_per_row=microseconds or 0.0,
    )
