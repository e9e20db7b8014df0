"""The dense run: epochs with weight averaging, stopped early on validation rows.

The average is the polynomial-decay one of Shamir and Zhang (2013), "Stochastic Gradient Descent for
Non-smooth Optimization: Convergence Results and Optimal Averaging Schemes".
"""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.models.network import Network
from clickgate.scoring.file import within
from clickgate.training.networks.checkpoint import Checkpoint, Tensors, restore
from clickgate.training.networks.rows import EncodedRows
from clickgate.training.networks.trainer import Trainer, outputs_of

_SNAPSHOTS_PER_EPOCH = 16
_RECENCY = 4
"""The average leans toward the last 1 / _RECENCY of the run so far."""
_EVENTS_TO_MEASURE = 100
_LEAST_GAIN = 5e-4
"""An epoch that lowers the validation loss by a smaller share of it earns no further epochs."""


class Progress(Frozen):
    steps: int = 0
    epochs: int = 0
    """The epochs that have been validated."""
    best_epoch: int = 0
    last_gain: int = 0
    """The last epoch that lowered the loss by more than `_LEAST_GAIN`."""
    best_loss: float | None = None
    best_measures: tuple[float, ...] = ()
    curve: tuple[float, ...] = ()


class Epochs:
    def __init__(self, trainer: Trainer, validation: EncodedRows, checkpoint: Checkpoint) -> None:
        self._trainer, self._validation, self._checkpoint = trainer, validation, checkpoint
        self._average = copy.deepcopy(trainer.network) if trainer.recipe.adaptive else None
        self.best: Network = copy.deepcopy(trainer.network)
        self.progress = Progress()

    def run(self, watch: Callable[[float], None] | None = None) -> None:
        """`watch` gets each epoch's validation measure, and may end the run by raising."""
        trainer, recipe = self._trainer, self._trainer.recipe
        if saved := self._checkpoint.load(Progress):
            self.progress, trainer.steps = saved[0], saved[0].steps
            restore(self._state(), saved[1])
            trainer.ranks.log(f"Resuming training after step {trainer.steps:,}")
        while self.progress.epochs < min(recipe.epochs, self.progress.last_gain + recipe.patience):
            epoch = self.progress.epochs + 1
            left = max(epoch * trainer.steps_per_epoch - trainer.steps, 0)  # it may resume on other ranks
            with trainer.ranks.progress_bar(f"Epoch {epoch}", left) as advance:
                for _ in itertools.islice(self.take_steps(), left):
                    self._save()
                    advance(1)
            self._validate()
            if watch:
                watch(self.progress.curve[-1])
        self._save(force=True)

    def take_steps(self) -> Iterator[None]:
        """Take step after step, yielding after each."""
        trainer = self._trainer
        interval = max(trainer.steps_per_epoch // _SNAPSHOTS_PER_EPOCH, 1)
        for batch in trainer.batches():
            trainer.step(batch)
            if self._average is not None and trainer.steps % interval == 0:
                share = _RECENCY / (trainer.steps // interval + _RECENCY - 1)
                for mean, weight in zip(
                    self._average.parameters(), trainer.network.parameters(), strict=True
                ):
                    mean.data.lerp_(weight.data, share)
            yield

    def _validate(self) -> None:
        trainer, epoch = self._trainer, self.progress.epochs + 1
        candidate = trainer.network if self._average is None else self._average
        each = trainer.losses.each(self._validation, outputs_of(candidate, self._validation))
        # The level and the scale are left out of the choice, since calibration sets them.
        tempered = [(loss.tempered(rows, outputs), rows, outputs) for loss, rows, outputs in each]
        total = sum(
            loss.weight * loss.total(rows, loss.centred(rows, outputs)) for loss, rows, outputs in tempered
        )
        mean_loss = trainer.ranks.broadcast(total / len(self._validation))
        if not math.isfinite(mean_loss):
            raise ClickgateError(
                f"The validation loss is NaN after epoch {epoch}. Lower training.learning_rate."
            )
        measure, *_ = measures = [loss.metric(rows, outputs) for loss, rows, outputs in each]
        trainer.ranks.log(f"Epoch {epoch}: validation {trainer.losses.in_words(measures)}")
        changes: dict[str, object] = {"epochs": epoch, "curve": (*self.progress.curve, measure)}
        if self.progress.best_loss is None or (
            mean_loss < self.progress.best_loss and not self._measures_worse(measures)
        ):
            restore(self.best.state_dict(), candidate.state_dict())
            changes |= {"best_epoch": epoch, "best_loss": mean_loss, "best_measures": tuple(measures)}
            if self.progress.best_loss is None or mean_loss < self.progress.best_loss * (1 - _LEAST_GAIN):
                changes["last_gain"] = epoch
        self.progress = self.progress.model_copy(update=changes)

    def _measures_worse(self, measures: Sequence[float]) -> bool:
        """Whether several objectives' measures have, on average, fallen behind those of the best epoch.

        One objective's loss can go on falling while another has begun to overfit, and their sum hides that.
        """
        trainer = self._trainer
        each = zip(
            trainer.losses,
            self._validation.by_objective(),
            measures,
            self.progress.best_measures,
            strict=False,
        )
        shortfalls = [
            loss.shortfall(measure, best)
            for loss, rows, measure, best in each
            if rows.weights @ (rows.targets != 0) >= _EVENTS_TO_MEASURE
        ]
        return trainer.ranks.broadcast(len(shortfalls) > 1 and sum(shortfalls) > 0)

    def _save(self, *, force: bool = False) -> None:
        progress = self.progress.model_copy(update={"steps": self._trainer.steps})
        self._checkpoint.save(progress, self._state, force=force)

    def _state(self) -> Tensors:
        average = {} if self._average is None else self._average.state_dict()
        return self._trainer.state() | within("average", average) | within("best", self.best.state_dict())
