"""`task: regression`: a quantity such as a rating or a watch time, compared by RMSE."""

import math

import numpy as np
from numpy.typing import ArrayLike

from clickgate.config.schema import TaskName
from clickgate.objectives.intervals import Estimate, Groups, Influence, rmse_influence
from clickgate.objectives.metrics import AnyFloats, Floats, Measures, defined, rmse


class Regression:
    name: TaskName = "regression"
    metric = "RMSE"
    predicts_clicks = False
    loss = staticmethod(rmse)
    quality = staticmethod(rmse_influence)

    def __init__(self, lowest: float = -math.inf) -> None:
        self.lowest = lowest

    def scores(self, outputs: AnyFloats) -> Floats:
        return np.maximum(outputs.astype(np.float64), self.lowest)

    def offset(self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats) -> float:
        return float(np.average(labels - self.scores(outputs), weights=weights)) if weights.any() else 0.0

    def level_error(
        self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats, users: Groups = None
    ) -> Estimate:
        offset = self.offset(labels, outputs, weights)
        residuals = weights * (labels - self.scores(outputs) - offset)
        return Influence(offset, residuals / len(labels)).estimate(users)

    def level_unit(self, labels: AnyFloats) -> float:
        """One logit moves a click rate by up to half the labels' standard deviation."""
        return float(labels.std()) / 2 or 1.0

    def measure(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Measures:
        return Measures(rows=np.size(labels), rmse=defined(rmse(labels, scores, weights)))

    def describe_gain(self, gain: float, low: float, high: float) -> str:
        change, least, most = (math.expm1(min(-x, 50)) for x in (gain, high, low))
        return f"{change:+.2%} ({least:+.2%} to {most:+.2%})"

    def interval_method(self, *, by_user: bool) -> str:
        return "paired squared errors, by user" if by_user else "paired squared errors"

    def evidence(self, labels: Floats) -> int:
        """Count half the rows as evidence, as if they were two classes of equal size."""
        return len(labels) // 2
