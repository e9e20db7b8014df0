"""An objective as training sees it: its loss's gradient, and the scale that its labels are learned on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logit
from torch import Tensor

from clickgate.config.schema import TaskName
from clickgate.models.weights import Trained
from clickgate.objectives import CLICKS, REGRESSION, TASKS, Objective, Task
from clickgate.objectives.metrics import AnyFloats, Floats, auc
from clickgate.training.networks.rows import EncodedRows

_CLICK_DEVIATION = 0.5
"""A quantity is scaled to the spread of a click label, so that the same penalties suit both tasks."""
_USUAL_OVERSTATEMENT, _LEAST_SCALE = 0.1, 0.5
_PROOF = 2.0
"""The gain in log likelihood that chance gives one more parameter about once in twenty tries."""


@dataclass(frozen=True)
class Loss:
    """What a network minimises for one objective. The task's output is `shift + scale *` the network's."""

    task: Task
    shift: float = 0.0
    scale: float = 1.0
    first_bias: float = 0.0
    """The best output for a network that knows nothing about a row."""

    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        """The loss whose scale and first bias suit the labels of `train`."""
        raise NotImplementedError

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The first and the second derivative of each row's loss by its output."""
        raise NotImplementedError

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        """The task's measure of quality: AUC, or RMSE."""
        raise NotImplementedError

    def shortfall(self, metric: float, parent: float) -> float:
        """How much worse `metric` is than `parent`, in the unit of the gate's margin."""
        raise NotImplementedError

    def scores(self, outputs: AnyFloats) -> Floats:
        return self.task.scores(self.shift + self.scale * outputs)

    def mean(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.task.loss(rows.targets, self.scores(outputs), rows.weights)

    def offset(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        """What to add to the task's output so that the mean score is the mean label."""
        return self.task.offset(rows.targets, self.shift + self.scale * outputs, rows.weights)

    def tempered(self, rows: EncodedRows, outputs: AnyFloats) -> Self:
        """This loss with a smaller scale, if held-out `rows` prove `outputs` to be too sure of themselves."""
        return self

    def centred(self, rows: EncodedRows, outputs: AnyFloats) -> AnyFloats:
        """`outputs`, shifted so that their mean score is the mean label."""
        return outputs + self.offset(rows, outputs) / self.scale


class LogLoss(Loss):
    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        return cls(
            CLICKS, first_bias=float(logit(np.clip(_weighted_mean(train.targets, train), 1e-6, 1 - 1e-6)))
        )

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        scores = torch.sigmoid(self.shift + self.scale * outputs)
        return self.scale * (scores - targets), self.scale**2 * scores * (1 - scores)

    def tempered(self, rows: EncodedRows, outputs: AnyFloats) -> "LogLoss":
        """Temperature scaling (Guo et al., 2017, "On Calibration of Modern Neural Networks").

        It is needed since ranking often goes on improving after a network has begun to overstate its odds.
        """
        middle = _weighted_mean(outputs, rows) if np.isfinite(outputs).all() else 0.0

        def with_scale(scale: float) -> "LogLoss":
            return replace(self, shift=self.shift + (self.scale - scale) * middle, scale=scale)

        def cost(scale: float) -> float:
            tried = with_scale(scale)
            doubt = ((scale - 1) / _USUAL_OVERSTATEMENT) ** 2 / 2
            return len(rows) * tried.mean(rows, tried.centred(rows, outputs)) + doubt

        best = minimize_scalar(cost, bounds=(_LEAST_SCALE, 1), options={"xatol": 0.005})
        return with_scale(float(best.x)) if best.fun < cost(1) - _PROOF else self

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        # Rows of one class cannot tell any model from chance.
        return float(np.nan_to_num(auc(rows.targets, outputs, rows.weights), nan=0.5))

    def shortfall(self, metric: float, parent: float) -> float:
        return parent - metric


class SquaredError(Loss):
    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        mean = _weighted_mean(train.targets, train)
        deviation = _weighted_mean((train.targets.astype(np.float64) - mean) ** 2, train) ** 0.5
        return cls(REGRESSION, shift=mean, scale=(deviation or 1) / _CLICK_DEVIATION)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs - (targets - self.shift) / self.scale, torch.ones_like(outputs)

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.mean(rows, outputs)

    def shortfall(self, metric: float, parent: float) -> float:
        return (metric - parent) / (parent or 1)


_LOSSES: dict[TaskName, type[Loss]] = {"binary": LogLoss, "regression": SquaredError}


def loss_for(objective: Objective, train: EncodedRows) -> Loss:
    """The loss under which a new network learns `train`."""
    return _LOSSES[objective.task.name].suited_to(train)


def loss_of(model: Trained) -> Loss:
    """The loss under which a calibrated model goes on learning."""
    name, network = model.objectives.main.task.name, model.network
    return _LOSSES[name](TASKS[name], shift=float(network.shift), scale=float(network.scale))


def _weighted_mean(values: AnyFloats, rows: EncodedRows) -> float:
    return float((values * rows.weights).sum(dtype=np.float64) / (rows.weights.sum(dtype=np.float64) or 1))
