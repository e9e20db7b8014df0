"""What a model predicts. Each objective has a name, a column of labels and a task: clicks, or a quantity.

All that differs between the two tasks is asked of a `Task`. An output is a model's raw number, and a score is
what users get. The service loads this package, so it imports neither torch nor numba.
"""

from dataclasses import dataclass

from clickgate.config.schema import LABEL, Schema
from clickgate.objectives.clicks import Clicks
from clickgate.objectives.regression import Regression

Task = Clicks | Regression
"""Both have the same members; `Clicks` says what each is for."""

CLICKS, REGRESSION = Clicks(), Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLICKS, REGRESSION)}


_NEVER_NEGATIVE = Regression(lowest=0.0)


@dataclass(frozen=True)
class Objective:
    name: str
    """What the user's log calls its labels."""
    task: Task
    column: str
    """Where stored rows and data sets hold its labels."""


class Objectives(tuple[Objective, ...]):
    """All that one model predicts, the main objective first."""

    @property
    def main(self) -> Objective:
        """The objective of `columns.label`. A `score` without a name is this one's."""
        return self[0]

    @property
    def columns(self) -> list[str]:
        return [objective.column for objective in self]


def objectives_of(schema: Schema) -> Objectives:
    task = _NEVER_NEGATIVE if schema.never_negative else TASKS[schema.task]
    return Objectives([Objective(schema.columns.label, task, LABEL)])


def having_learned(schema: Schema, lowest_label: float) -> Schema:
    """The schema of a model that has learned no lower label."""
    is_bounded = not TASKS[schema.task].predicts_clicks and lowest_label >= 0
    return schema.model_copy(update={"never_negative": is_bounded})
