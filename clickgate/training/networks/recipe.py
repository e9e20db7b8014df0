"""The settings of one run, with the defaults that depend on the data's size filled in."""

import math
from dataclasses import dataclass, replace

from clickgate.config import Config
from clickgate.config.pruning import Part
from clickgate.models.network import Network

_TRAINING_BUDGET_ROWS = 4_000_000
"""Epochs are cut to about this many rows in all: on large data one pass learns what there is to learn."""
_MOST_EPOCHS = 12
_MOST_RELEARNED = 0.3
_PRUNING_BUDGET_ROWS = 3_000_000
STAGE_STEPS: dict[Part, int] = {"D": 300, "C": 300, "R": 600, "F": 300, "L": 300}
"""The fewest steps of each pruning stage. What the lost field pairs knew takes longest to learn again."""
_RATE, _PAPER_RATE = 0.002, 0.001
_RATE_BATCH = 512
"""A larger batch has a less noisy gradient, and bears a rate that is higher by the root of its size."""
_PAPER_L2 = 3e-7
_LONGER_EMBEDDINGS, _SHORTEST_EMBEDDING = (32, 16), 10
_WIDEST_ROW, _LARGEST_TABLE = 400, 16_000_000
_HARMLESS_PAIRS = 75
_SMALL_LOG_ROWS = 500_000
_KEPT_NEURONS, _FEWEST_NEURONS = 0.32, 128
_PRUNING_RATE_SHARE, _PRUNING_TABLE_SHARE = 2.0, 0.5
_CATCH_UP_TABLE_SHARE = 0.7
"""At a higher rate the noise of one retrain after another adds up in the embeddings."""


@dataclass(frozen=True)
class TableRecipe:
    """The terms of `RowAdagrad`. Penalties are on the summed loss, so they weigh less as the data grows."""

    rate: float
    damping: float
    penalty: float
    smoothing: float

    def for_embeddings_of(self, network: Network) -> "TableRecipe":
        """With a penalty that grows with the room to fit noise: longer embeddings, or more fixed pairs."""
        pairs = math.comb(network.shape.fields, 2) / _HARMLESS_PAIRS
        length = network.shape.embedding_size / _SHORTEST_EMBEDDING
        return replace(self, penalty=self.penalty * max(pairs if network.sums_every_pair else length, 1))


@dataclass(frozen=True)
class Recipe:
    seed: int
    batch_size: int
    epochs: int
    patience: int
    pruning_rows: int
    """How many rows all the stages learn from together, repeats included."""
    learning_rate: float
    dropout: float
    linear_share: float
    """The share of the fitted linear term that FwFM and DeepFwFM keep. Their embeddings relearn the rest."""
    l2: float
    """The L2 penalty on the mean loss, for every weight that Adam trains."""
    tables: dict[str, TableRecipe] | None
    """None is DeepLight's method (`method: paper`): Adam trains the tables too."""

    @property
    def adaptive(self) -> bool:
        return self.tables is not None

    def for_pruning(self, distillation: float) -> "Recipe":
        """The recipe for pruning.

        Penalties guard against noisy labels, so they shrink as the parent's scores replace the labels.
        What is left of the network must move far in few steps, while the tables are right already.
        """
        share = 1 - distillation
        tables = self.tables and {
            name: replace(
                table,
                rate=table.rate * _PRUNING_TABLE_SHARE,
                penalty=table.penalty * share,
                smoothing=table.smoothing * share,
            )
            for name, table in self.tables.items()
        }
        return replace(
            self,
            seed=self.seed + 1,
            learning_rate=self.learning_rate * (_PRUNING_RATE_SHARE if self.adaptive else 1),
            dropout=self.dropout * share,
            tables=tables,
        )

    def for_catching_up(self, rows: int, total_rows: int) -> "Recipe":
        """The recipe for one pass over `rows`, the newest of `total_rows`, with that share of smoothing."""
        tables = self.tables and {
            name: replace(
                table, rate=table.rate * _CATCH_UP_TABLE_SHARE, smoothing=table.smoothing * rows / total_rows
            )
            for name, table in self.tables.items()
        }
        return replace(self, seed=self.seed + total_rows, l2=0.0, tables=tables)


def recipe_for(config: Config, rows: int) -> Recipe:
    settings = config.training
    batch_size = settings.batch_size or _batch_size(rows)
    epochs = settings.epochs or min(math.ceil(_TRAINING_BUDGET_ROWS / rows), _MOST_EPOCHS)
    # No family has both C and R.
    steps = sum(STAGE_STEPS[part] for part in config.pruning.targets.keys() - {"C"}) or STAGE_STEPS["C"]
    pruning_rows = max(steps * min(batch_size, rows), min(rows, _PRUNING_BUDGET_ROWS))
    strength, paper = settings.regularisation, settings.method == "paper"
    usual_rate = _RATE * math.sqrt(max(batch_size / _RATE_BATCH, 1))
    rate = settings.learning_rate or (_PAPER_RATE if paper else usual_rate)
    speed = rate / usual_rate
    tables = {
        # Backfitting sets the features' own linear weights, so this penalty binds only Poly2's pairs.
        "linear": TableRecipe(0.1 * speed, 1.0, 120 * strength, 0),
        "embeddings": TableRecipe(0.15 * speed, 0.3, 15 * strength, 1000 * strength),
    }
    return Recipe(
        seed=config.seed,
        batch_size=batch_size,
        epochs=epochs,
        patience=settings.patience,
        pruning_rows=math.ceil(config.pruning.epochs * rows) if config.pruning.epochs else pruning_rows,
        learning_rate=rate,
        dropout=settings.dropout,
        linear_share=1 - _MOST_RELEARNED * min(epochs / _MOST_EPOCHS, 1),
        l2=_PAPER_L2 * strength if paper else 0.0,
        tables=None if paper else tables,
    )


def embedding_size(config: Config, fields: int, features: int) -> int:
    """Fewer fields get longer embeddings, so that a row has about as many numbers either way."""
    if config.training.embedding_size or config.training.method == "paper":
        return config.training.embedding_size or _SHORTEST_EMBEDDING
    fitting = (k for k in _LONGER_EMBEDDINGS if k * fields <= _WIDEST_ROW and k * features <= _LARGEST_TABLE)
    return next(fitting, _SHORTEST_EMBEDDING)


def neurons_to_train(config: Config, rows: int, width: int) -> int:
    """A small log cannot fill a wide layer, so neurons that pruning would take are pruned from the start."""
    prunes_more = config.pruning.targets.get("D", 0) > 1 - _KEPT_NEURONS**2
    if prunes_more and rows < _SMALL_LOG_ROWS and config.training.method == "adaptive":
        return min(max(round(width * _KEPT_NEURONS), _FEWEST_NEURONS), width)
    return width


def _batch_size(rows: int) -> int:
    """A power of two that gives an epoch about 150 steps, up to DeepLight's 2048."""
    return min(max(2 ** round(math.log2(rows / 150)), 128), 2048)
