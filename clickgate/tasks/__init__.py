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


def task_of(schema: Schema) -> Task:
    return TASKS[schema.task]
