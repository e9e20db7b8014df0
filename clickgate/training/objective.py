"""What differs between the tasks: the loss, the link, the measure and the calibration."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from clickgate.config.schema import Task
from clickgate.measures.calibration import click_offset
from clickgate.measures.metrics import auc, log_loss, rmse
from clickgate.training.rows import Rows

Floats = NDArray[np.floating]

_REGRESSION_DEVIATION = 0.5
"""Labels are scaled to the spread of a click label, so that the same penalties suit both tasks."""


@dataclass(frozen=True)
class Clicks:
    name = "AUC"
    shift, scale = 0.0, 1.0

    def link(self, outputs: Floats) -> Floats:
        return expit(outputs)

    def start(self, rows: Rows) -> float:
        """The bias of a model that knows nothing else."""
        return float(logit(np.clip(_mean(rows.targets, rows.weights), 1e-6, 1 - 1e-6)))

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The log loss's derivative by the logit."""
        return torch.sigmoid(outputs) - targets

    def curvature(self, outputs: Tensor) -> Tensor:
        scores = torch.sigmoid(outputs)
        return scores * (1 - scores)

    def loss(self, rows: Rows, outputs: Floats) -> float:
        return log_loss(rows.targets, expit(outputs), rows.weights)

    def measure(self, rows: Rows, outputs: Floats) -> float:
        """Rows of one class cannot tell any model from chance."""
        return float(np.nan_to_num(auc(rows.targets, outputs, rows.weights), nan=0.5))

    def shortfall(self, measure: float, parent: float) -> float:
        return parent - measure

    def offset(self, rows: Rows, outputs: Floats) -> float:
        return click_offset(rows.targets, rows.weights, outputs)

    def centred(self, rows: Rows, outputs: Floats) -> Floats:
        return outputs + self.offset(rows, outputs)


@dataclass(frozen=True)
class Regression:
    shift: float
    scale: float
    name = "RMSE"

    def link(self, outputs: Floats) -> Floats:
        return self.shift + self.scale * outputs

    def start(self, rows: Rows) -> float:
        return (_mean(rows.targets, rows.weights) - self.shift) / self.scale

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs - (targets - self.shift) / self.scale

    def curvature(self, outputs: Tensor) -> Tensor:
        return torch.ones_like(outputs)

    def loss(self, rows: Rows, outputs: Floats) -> float:
        return rmse(rows.targets, self.link(outputs), rows.weights)

    def measure(self, rows: Rows, outputs: Floats) -> float:
        return self.loss(rows, outputs)

    def shortfall(self, measure: float, parent: float) -> float:
        return (measure - parent) / (parent or 1)

    def offset(self, rows: Rows, outputs: Floats) -> float:
        return _mean(rows.targets - self.link(outputs), rows.weights)

    def centred(self, rows: Rows, outputs: Floats) -> Floats:
        return outputs + self.offset(rows, outputs) / self.scale


Objective = Clicks | Regression


def objective_for(task: Task, train: Rows) -> Objective:
    if task == "binary":
        return Clicks()
    mean = _mean(train.targets, train.weights)
    deviation = _mean((train.targets.astype(np.float64) - mean) ** 2, train.weights) ** 0.5
    return Regression(mean, (deviation or 1) / _REGRESSION_DEVIATION)


def _mean(values: Floats, weights: Floats) -> float:
    return float((values * weights).sum(dtype=np.float64) / (weights.sum(dtype=np.float64) or 1))
