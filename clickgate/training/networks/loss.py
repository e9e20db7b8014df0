"""An objective as training sees it: its loss's gradient, and the scale that its labels are learned on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logit
from torch import Tensor

from clickgate.config.schema import TaskName
from clickgate.models.weights import Trained
from clickgate.objectives import CLICKS, REGRESSION, TASKS, Objectives, Task, by_objective
from clickgate.objectives.metrics import AnyFloats, Floats, auc
from clickgate.training.networks.rows import Batch, EncodedRows

_CLICK_DEVIATION = 0.5
"""A quantity is scaled to the spread of a click label, so that the same penalties suit both tasks."""
_USUAL_OVERSTATEMENT, _LEAST_SCALE = 0.1, 0.5
_TINY = 1e-6
_MOST_WEIGHT = 2.0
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
    weight: float = 1.0
    """How much it counts beside the other objectives' losses."""

    @classmethod
    def suited_to(cls, train: EncodedRows) -> Self:
        """The loss whose scale and first bias suit the labels of `train`."""
        raise NotImplementedError

    def derivatives(
        self, outputs: Tensor, targets: Tensor, exposures: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The first and the second derivative of each row's loss by its output.

        With `exposures`, a row's expected target is its score times its exposure.
        """
        raise NotImplementedError

    def total(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        """The sum of the loss whose derivatives those are."""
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

    def derivatives(
        self, outputs: Tensor, targets: Tensor, exposures: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        scores = torch.sigmoid(self.shift + self.scale * outputs)
        if exposures is None:
            return self.scale * (scores - targets), self.scale**2 * scores * (1 - scores)
        # The log loss of the probability p e. The second derivative is the expected one, which is positive.
        expected = scores * exposures
        share = (1 + _TINY - scores) / (1 + _TINY - expected)
        return self.scale * share * (expected - targets), self.scale**2 * share * expected * (1 - scores)

    def total(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return (
            round(rows.weights.sum(dtype=np.float64)) * self.mean(rows, outputs)
            if rows.weights.any()
            else 0.0
        )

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
            return tried.total(rows, tried.centred(rows, outputs)) + doubt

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

    def derivatives(
        self, outputs: Tensor, targets: Tensor, exposures: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if exposures is None:
            return outputs - (targets - self.shift) / self.scale, torch.ones_like(outputs)
        return exposures * outputs - (targets - exposures * self.shift) / self.scale, exposures.clone()

    def total(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        errors = (self.scores(outputs) - rows.targets) / self.scale
        return float(rows.weights @ errors**2) / 2

    def metric(self, rows: EncodedRows, outputs: AnyFloats) -> float:
        return self.mean(rows, outputs) if rows.weights.any() else 0.0

    def shortfall(self, metric: float, parent: float) -> float:
        return (metric - parent) / (parent or 1)


_LOSSES: dict[TaskName, type[Loss]] = {"binary": LogLoss, "regression": SquaredError}


class Losses(tuple[Loss, ...]):
    """Each objective's loss. A network minimises their sum."""

    @property
    def main(self) -> Loss:
        return self[0]

    def each(self, rows: EncodedRows, outputs: AnyFloats) -> list[tuple[Loss, EncodedRows, AnyFloats]]:
        """Each loss, with the rows as its objective is measured on them and with its own outputs."""
        return list(zip(self, rows.by_objective(), by_objective(outputs), strict=True))

    def balanced(self, rows: EncodedRows) -> "Losses":
        """These losses, weighted so that each pulls equally on what they share, and all as hard as one alone.

        Under equal weights a common objective overfits the embeddings before a rare one has learned them.
        """
        if len(self) == 1:
            return self
        spreads = []
        for loss, own in zip(self, rows.by_objective(), strict=True):
            squares = (own.targets - _weighted_mean(own.targets, own)) ** 2
            spread = max(float(own.weights @ squares), _TINY) ** 0.5
            spreads.append(spread if loss.task.predicts_clicks else spread / loss.scale)
        weights = [min(max(spreads) / spread / len(self), _MOST_WEIGHT) for spread in spreads]
        return Losses(replace(loss, weight=weight) for loss, weight in zip(self, weights, strict=True))

    def in_words(self, measures: Sequence[float]) -> str:
        """Each objective's measure for a log, as in `AUC 0.7446, RMSE 12.0311`."""
        return ", ".join(
            f"{loss.task.metric} {value:.4f}" for loss, value in zip(self, measures, strict=True)
        )

    def exposure(
        self,
        place: int,
        outputs: Sequence[Tensor],
        targets: Tensor,
        maturity: Tensor,
        parents: Sequence[int | None],
    ) -> Tensor:
        """What one objective's score is multiplied by to give the target that is to be expected so far.

        That is its maturity and, if it can only follow a click, the predicted probability of the click. So it
        is learned over all impressions, as in Ma et al. (2018), "Entire Space Multi-Task Model: An Effective
        Approach for Estimating Post-Click Conversion Rate". Unlike there, the click's own output does not
        learn from it. A number is learned from the rows that had the click.
        """
        exposure, parent = maturity[:, place], parents[place]
        if parent is not None and not self[place].task.predicts_clicks:
            return exposure * targets[:, parent]
        while parent is not None:
            exposure = exposure * torch.sigmoid(self[parent].shift + self[parent].scale * outputs[parent])
            parent = parents[parent]
        return exposure

    def derivatives(
        self, outputs: Tensor, batch: Batch, parents: Sequence[int | None]
    ) -> tuple[Tensor, Tensor]:
        """The first and the second derivative of the weighted sum by each of `outputs`."""
        if batch.maturity is None:
            slopes, curvatures = self.main.derivatives(outputs, batch.targets)
            return slopes * batch.weights, curvatures * batch.weights
        own, found = outputs.unbind(1), []
        for place, loss in enumerate(self):
            exposure = self.exposure(place, own, batch.targets, batch.maturity, parents)
            found.append(
                torch.stack(loss.derivatives(own[place], batch.targets[:, place], exposure)) * loss.weight
            )
        slopes, curvatures = torch.stack(found, 2) * batch.weights.unsqueeze(1)
        return slopes, curvatures


def losses_for(objectives: Objectives, train: EncodedRows) -> Losses:
    """The losses under which a new network learns `train`."""
    both = zip(objectives, train.by_objective(), strict=True)
    return Losses(_LOSSES[objective.task.name].suited_to(rows) for objective, rows in both).balanced(train)


def losses_of(model: Trained) -> Losses:
    """The losses under which a calibrated model goes on learning."""
    names = [objective.task.name for objective in model.objectives]
    shifts, scales = (tensor.view(-1).tolist() for tensor in (model.network.shift, model.network.scale))
    return Losses(_LOSSES[name](TASKS[name], *own) for name, *own in zip(names, shifts, scales, strict=True))


def _weighted_mean(values: AnyFloats, rows: EncodedRows) -> float:
    return float((values * rows.weights).sum(dtype=np.float64) / (rows.weights.sum(dtype=np.float64) or 1))
