"""Reads the level of a model that was trained from nothing. `scoring/level.py` says what a level is."""

from clickgate.objectives import Objective
from clickgate.scoring.level import Level, Outputs
from clickgate.training.data.dataset import Dataset

_BLOCKS, _ROWS = 8, 60_000
"""The level is read from so many blocks of the newest training rows, sampled to this size."""


def level_on_training_rows(dataset: Dataset, objective: Objective, model: Outputs) -> Level:
    """The level of a model that has learned the training rows, before the validation rows count."""
    count = min(_BLOCKS * dataset.rows("validation"), dataset.rows("train"))
    sample = (frame.gather_every(-(-count // _ROWS)) for frame in dataset.newest_frames(count))
    return Level.unknown().after(objective, dataset.schema.columns.user, sample, model, _BLOCKS)
