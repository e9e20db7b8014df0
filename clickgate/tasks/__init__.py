"""What a model predicts: clicks, or a quantity. All that differs between the two is asked of a `Task`.

An output is a model's raw number, and a score is what users get.

The service loads this package, so it imports neither torch nor numba. The gradients that training needs
are in `training/objective.py`.
"""

from clickgate.config.schema import Schema
from clickgate.tasks.clicks import Clicks
from clickgate.tasks.regression import Regression

Task = Clicks | Regression
"""Both have the same members; `Clicks` says what each is for."""

CLICKS, REGRESSION = Clicks(), Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLICKS, REGRESSION)}


_NEVER_NEGATIVE = Regression(lowest=0.0)


def task_of(schema: Schema) -> Task:
    return _NEVER_NEGATIVE if schema.never_negative else TASKS[schema.task]


def having_learned(schema: Schema, lowest_label: float) -> Schema:
    """The schema of a model that has learned no lower label."""
    is_bounded = not TASKS[schema.task].predicts_clicks and lowest_label >= 0
    return schema.model_copy(update={"never_negative": is_bounded})
