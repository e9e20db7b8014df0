"""The questions that every task answers. An output is a model's raw number; a score is what users get."""

from typing import Protocol

from numpy.typing import ArrayLike

from clickgate.config.schema import TaskName
from clickgate.measures.intervals import Influence
from clickgate.measures.metrics import AnyFloats, Floats, Measures


class Task(Protocol):
    name: TaskName
    metric: str
    """The title of the measure that models are compared by. In lower case it is a field of `Measures`."""
    predicts_clicks: bool
    """Whether scores are click probabilities: calibration, entropy and click feedback apply only to those."""

    def scores(self, outputs: AnyFloats) -> Floats: ...

    def offset(self, labels: AnyFloats, outputs: AnyFloats, weights: AnyFloats) -> float:
        """What to add to `outputs` so that the mean score is the mean label."""

    def loss(self, labels: ArrayLike, scores: ArrayLike, weights: ArrayLike) -> float: ...

    def measure(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Measures:
        """`groups` holds a key for each row, usually the user."""

    def quality(self, labels: Floats, scores: Floats, weights: Floats) -> Influence:
        """`metric` on a scale where higher is better and the gate's margin is a difference."""

    def describe_gain(self, gain: float, low: float, high: float) -> str:
        """A difference in `quality` and its interval, in words."""

    def interval_method(self, *, by_user: bool) -> str:
        """The name of the method by which the gate finds that interval."""

    def evidence(self, labels: Floats) -> int:
        """The count that a measure's precision depends on, which `gate.min_clicks` is a minimum for."""
