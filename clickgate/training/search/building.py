"""Builds a model with the pipeline's own steps but registers nothing, and measures it."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import TIME, WEIGHT
from clickgate.config.values import Frozen
from clickgate.objectives.intervals import auc_interval
from clickgate.objectives.metrics import Measures, group_numbers
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.timing import microseconds_per_row
from clickgate.storage.manifest import EARLIER_FILE, MODEL_FILE
from clickgate.training.builders import Watch, builder_for
from clickgate.training.data.dataset import Dataset


class Assessment(Frozen):
    measures: Measures
    auc_interval: tuple[float, float] | None
    """The AUC's 95% interval."""
    weight_bytes: int
    microseconds_per_row: float


def one_window_earlier(dataset: Dataset, folder: Path) -> Dataset:
    """A data set of the training rows alone, so that the validation rows are left to measure on."""
    summary, times = dataset.summary, dataset.scan("train").select(TIME).collect()[TIME]
    cut = times[-max(min(summary.validation_rows, summary.train_rows // 4), 1)]
    early = pl.col(TIME) < cut if cut > times[0] else pl.col(TIME) <= cut
    train = (frame.filter(early) for frame in dataset.frames("train"))
    validation = (frame.filter(~early) for frame in dataset.frames("train"))
    return Dataset.write(folder, dataset.schema, train, validation)


def never_pruned(config: Config) -> Config:
    """Settings for a model that stays dense. A parent that is to be pruned may train only some neurons."""
    return override(config, {"pruning": {"sparsity": {"D": 0}}})


def train_dense(
    dataset: Dataset, config: Config, folder: Path, watch: Watch = None, *, unseen_validation: bool = False
) -> CompiledModel:
    """Train and compile a model without pruning it.

    FTRL learns the validation rows too. With `unseen_validation` it gives its model from before them.
    """
    builder, earlier = builder_for(config), folder / "dense" / EARLIER_FILE
    builder.train(dataset, config, folder / "dense", None, None, watch)
    builder.compile(folder / "dense", None, folder)
    return load((earlier if unseen_validation and earlier.exists() else folder / MODEL_FILE).read_bytes())


def train_pruned(dataset: Dataset, config: Config, folder: Path) -> tuple[CompiledModel, dict[str, float]]:
    """Prune what `train_dense` left in `folder`. Returns the stage that was kept, and its sparsity."""
    builder = builder_for(config)
    pruned = builder.prune(dataset, config, folder / "dense", folder / "pruned", None)
    builder.compile(folder / "dense", folder / "pruned", folder)
    return load((folder / MODEL_FILE).read_bytes()), pruned.sparsity


def assess(model: CompiledModel, frames: Iterable[pl.DataFrame]) -> Assessment:
    """Measure a model's quality, size and speed on joined rows, of which there must be some."""
    columns, users, microseconds, user = [], [], None, model.schema.columns.user
    label = model.objectives.main.column
    for frame in frames:
        columns.append(np.stack([frame[label].to_numpy(), model.score(frame), frame[WEIGHT].to_numpy()]))
        users += [frame.get_column(user)] if user else []
        microseconds = microseconds or microseconds_per_row(model, frame)
    labels, scores, weights = np.concatenate(columns, axis=1)
    measures = model.task.measure(labels, scores, weights, group_numbers(pl.concat(users)) if user else None)
    return Assessment(
        measures=measures,
        auc_interval=None if measures.auc is None else auc_interval(labels, scores, weights),
        weight_bytes=model.weight_bytes,
        microseconds_per_row=microseconds or 0.0,
    )
