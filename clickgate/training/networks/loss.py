"""A task as training sees it: the gradient of its loss, and the scale that its labels are learned on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logit
from torch import Tensor

from clickgate.config.schema import Schema
from clickgate.models.weights import Trained
from clickgate.objectives import CLICKS, REGRESSION, TASKS, Task
from clickgate.objectives.metrics import AnyFloats, Floats, auc
from clickgate.training.networks.rows import EncodedRows

_CLICK_DEVIATION = 0.5
"""A quantity is scaled to the spread of a click label, so that the same penalties suit both tasks."""
_USUAL_OVERSTATEMENT, _LEAST_SCALE = 0.1, 0.5
_PROOF = 2.0
"""The gain in log likelihood that chance gives one more parameter about once in twenty tries."""


@dataclass(frozen=True)
class Objective:
    """The task's output is `shift + scale *` the network's."""

    task: Task
    shift: float = 0.0
    scale: float = 1.0
    first_bias: float = 0.0
    """The best output for a network that knows nothing about a row."""

    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        raise NotImplementedError

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The first and the second derivative of each row's loss by its output."""
        raise NotImplementedError

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        raise NotImplementedError

    def shortfall(self, metric: float, parent: float) -> float:
        """How much worse `metric` is than `parent`, in the unit of the gate's margin."""
        raise NotImplementedError

    def scores(self, outputs: AnyFloats) -> Floats:
        return self.task.scores(self.shift + self.scale * outputs)

    def loss(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.task.loss(rows.targets, self.scores(outputs), rows.weights)

    def offset(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.task.offset(rows.targets, self.shift + self.scale * outputs, rows.weights)

    def tempered(self, rows: EncodedRows, outputs: AnyFloats) -> Self:
        """With a smaller scale, if held-out `rows` prove `outputs` to be too sure of themselves."""
        return self

    def centred(self, rows: EncodedRows, outputs: AnyFloats) -> AnyFloats:
        """`outputs`, shifted so that their mean score is the mean label."""
        return outputs + self.offset(rows, outputs) / self.scale


class LogLoss(Objective):
    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        return cls(CLICKS, first_bias=float(logit(np.clip(_mean(train.targets, train), 1e-6, 1 - 1e-6))))

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        scores = torch.sigmoid(self.shift + self.scale * outputs)
        return self.scale * (scores - targets), self.scale**2 * scores * (1 - scores)

    def tempered(self, rows: EncodedRows, outputs: AnyFloats) -> "LogLoss":
        """Ranking often goes on improving after a network has begun to overstate its odds."""
        middle = _mean(outputs, rows) if np.isfinite(outputs).all() else 0.0

        def with_scale(scale: float) -> "LogLoss":
            return replace(self, shift=self.shift + (self.scale - scale) * middle, scale=scale)

        def cost(scale: float) -> float:
            tried = with_scale(scale)
            doubt = ((scale - 1) / _USUAL_OVERSTATEMENT) ** 2 / 2
            return len(rows) * tried.loss(rows, tried.centred(rows, outputs)) + doubt

        best = minimize_scalar(cost, bounds=(_LEAST_SCALE, 1), options={"xatol": 0.005})
        return with_scale(float(best.x)) if best.fun < cost(1) - _PROOF else self

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        # Rows of one class cannot tell any model from chance.
        return float(np.nan_to_num(auc(rows.targets, outputs, rows.weights), nan=0.5))

    def shortfall(self, metric: float, parent: float) -> float:
        return parent - metric


class SquaredError(Objective):
    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        mean = _mean(train.targets, train)
        deviation = _mean((train.targets.astype(np.float64) - mean) ** 2, train) ** 0.5
        return cls(REGRESSION, shift=mean, scale=(deviation or 1) / _CLICK_DEVIATION)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs - (targets - self.shift) / self.scale, torch.ones_like(outputs)

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.loss(rows, outputs)

    def shortfall(self, metric: float, parent: float) -> float:
        return (metric - parent) / (parent or 1)


_OBJECTIVES: dict[Task, type[Objective]] = {CLICKS: LogLoss, REGRESSION: SquaredError}


def objective_for(schema: Schema, train: EncodedRows) -> Objective:
    return _OBJECTIVES[TASKS[schema.task]].suited_to(train)


def objective_of(model: Trained) -> Objective:
    """The one under which a calibrated model goes on learning."""
    task, network = TASKS[model.schema.task], model.network
    return _OBJECTIVES[task](task, shift=float(network.shift), scale=float(network.scale))


def _mean(values: AnyFloats, rows: EncodedRows) -> float:
    return float((values * rows.weights).sum(dtype=np.float64) / (rows.weights.sum(dtype=np.float64) or 1))
