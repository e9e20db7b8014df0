"""The settings of one run, with the defaults that depend on the data's size filled in."""

import math
from dataclasses import dataclass

from clickgate.config import Config

_TRAINING_BUDGET_ROWS = 4_000_000
_PRUNING_BUDGET_ROWS = 3_000_000
_MOST_EPOCHS = 10
_MOST_PRUNING_STEPS = 900


@dataclass(frozen=True)
class TableRecipe:
    rate: float
    damping: float
    penalty: float


@dataclass(frozen=True)
class Recipe:
    seed: int
    batch_size: int
    epochs: int
    patience: int
    pruning_epochs: float
    learning_rate: float
    weight_decay: float
    dropout: float
    tables: dict[str, TableRecipe]


def recipe_for(config: Config, rows: int) -> Recipe:
    settings = config.training
    batch_size = settings.batch_size or _batch_size(rows)
    pruning_rows = max(_MOST_PRUNING_STEPS * batch_size, min(rows, _PRUNING_BUDGET_ROWS))
    return Recipe(
        seed=config.seed,
        batch_size=batch_size,
        epochs=settings.epochs or min(math.ceil(_TRAINING_BUDGET_ROWS / rows), _MOST_EPOCHS),
        patience=settings.patience,
        pruning_epochs=config.pruning.epochs or pruning_rows / rows,
        learning_rate=settings.learning_rate,
        weight_decay=0.0,
        dropout=settings.dropout,
        tables={
            "linear": TableRecipe(0.05, 1.0, 20 * settings.regularisation),
            "embeddings": TableRecipe(0.02, 0.1, 50 * settings.regularisation),
        },
    )


def _batch_size(rows: int) -> int:
    """A power of two that gives an epoch about 150 steps, up to the paper's 2048."""
    return min(max(2 ** round(math.log2(rows / 150)), 128), 2048)
