"""`task: binary`: the probability of a click, compared by AUC."""

import math

import numpy as np
from numpy.typing import ArrayLike

from clickgate.config.schema import TaskName
from clickgate.objectives import metrics
from clickgate.objectives.intervals import Estimate, Groups, Influence, auc_influence
from clickgate.objectives.metrics import AnyFloats, Floats, Measures, defined, mean, ratio

LARGEST_LOGIT = 35.0
"""Beyond it a float64 probability would round to 1."""


class Clicks:
    name: TaskName = "binary"
    metric = "AUC"
    """What models are compared by. In lower case it is a field of `Measures`."""
    predicts_clicks = True
    """Calibration, entropy and click feedback apply only to click probabilities."""
    loss = staticmethod(metrics.log_loss)
    quality = staticmethod(auc_influence)
    """`metric` on a scale where higher is better and the gate's margin is a difference."""

    def scores(self, outputs: AnyFloats) -> Floats:
        if outputs.shape == (1,):  # NumPy's six calls would take as long as the model does
            logit = min(max(outputs.item(), -LARGEST_LOGIT), LARGEST_LOGIT)
            return np.array([1 / (1 + math.exp(-logit))])
        logits = np.minimum(np.maximum(outputs.astype(np.float64), -LARGEST_LOGIT), LARGEST_LOGIT)
        return 1 / (1 + np.exp(-logits))

    def offset(self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats) -> float:
        """What to add to `outputs` so that the mean score is the mean label, less what chance explains."""
        offset, information = self._fitted_offset(labels, outputs, weights)
        return float(offset * offset**2 / (offset**2 + 1 / information))

    def level_error(
        self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats, users: Groups = None
    ) -> Estimate:
        """What to add to `outputs` so that the mean score is the mean label. The mean weight must be 1."""
        offset, information = self._fitted_offset(labels, outputs, weights)
        residuals = weights * (labels - self.scores(outputs.astype(np.float64) + offset))
        error = Influence(offset, residuals).estimate(users).error
        return Estimate(offset, math.hypot(error, 1) / information)

    def level_unit(self, labels: AnyFloats) -> float:
        """The change in the outputs that matters about as much as one logit does for clicks."""
        return 1.0

    def _fitted_offset(
        self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats
    ) -> tuple[float, float]:
        """Fit the offset by Newton's method. Also return the loss's second derivative by the offset."""
        offset, information = 0.0, 1.0
        for _ in range(10):
            scores = self.scores(outputs.astype(np.float64) + offset)
            # The 1 keeps the shift finite for rows without a click.
            information = (weights * scores * (1 - scores)).sum() + 1
            offset -= np.clip(((weights * (scores - labels)).sum() + offset) / information, -1, 1)
        return float(offset), information

    def measure(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Measures:
        """`groups` holds a key for each row, usually the user."""
        y, p, w = metrics.as_floats(labels, scores, weights)
        loss = self.loss(y, p, w)
        return Measures(
            rows=len(y),
            clicks=int((y > 0.5).sum()),
            auc=defined(metrics.auc(y, p, w)),
            log_loss=defined(loss),
            normalised_entropy=defined(ratio(loss, metrics.entropy(mean(y, w)))),
            calibration=defined(ratio(mean(p, w), mean(y, w))),
            grouped_auc=None if groups is None else defined(metrics.grouped_auc(y, p, w, groups)),
        )

    def describe_gain(self, gain: float, low: float, high: float) -> str:
        """A difference in `quality`, and its interval, in words."""
        return f"{gain:+.4f} ({low:+.4f} to {high:+.4f})"

    def interval_method(self, *, by_user: bool) -> str:
        return "bootstrap by user" if by_user else "DeLong"

    def evidence(self, labels: Floats) -> int:
        """The count that a measure's precision depends on: the rows of the rarer class."""
        clicks = int((labels > 0.5).sum())
        return min(clicks, len(labels) - clicks)
