"""What a model predicts. Each objective has a name, a column of labels and a task: clicks, or a quantity.

All that differs between the two tasks is asked of a `Task`. An output is a model's raw number, and a score is
what users get. The service loads this package, so it imports neither torch nor numba.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from clickgate.config.schema import LABEL, SCORE, Schema
from clickgate.errors import InputError
from clickgate.objectives.clicks import Clicks
from clickgate.objectives.regression import Regression

Task = Clicks | Regression
"""Both have the same members; `Clicks` says what each is for."""

CLICKS, REGRESSION = Clicks(), Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLICKS, REGRESSION)}


_NEVER_NEGATIVE = Regression(lowest=0.0)
Number = TypeVar("Number", bound=np.generic)


@dataclass(frozen=True)
class Objective:
    name: str
    """What the user's log calls its labels."""
    task: Task
    wait: timedelta
    """How long after its impression an event counts."""
    is_main: bool = False
    after: "Objective | None" = None
    """The objective that it can only follow. Its scores are conditional on that one."""

    @property
    def column(self) -> str:
        """Where labelled rows hold its labels. A further objective's label is null where it is not known."""
        return LABEL if self.is_main else f"{LABEL}:{self.name}"

    @property
    def score_column(self) -> str:
        """Where scored rows hold its scores."""
        return SCORE if self.is_main else f"{SCORE}:{self.name}"

    @property
    def maturity(self) -> str:
        """The column that says what share of a row's events would have been reported by now, from 0 to 1.

        Only a further objective has it, since a row is not stored before its main label is final.
        """
        return f"_maturity:{self.name}"

    @property
    def meaning(self) -> tuple[str, str, str | None]:
        """Two models' scores can be compared if this is equal."""
        return self.name, self.task.name, self.after.name if self.after else None


class Objectives(tuple[Objective, ...]):
    """All that one model predicts, the main objective first."""

    @property
    def main(self) -> Objective:
        """The objective of `columns.label`. A `score` without a name is this one's."""
        return self[0]

    @property
    def further(self) -> tuple[Objective, ...]:
        return self[1:]

    @property
    def names(self) -> list[str]:
        return [objective.name for objective in self]

    @property
    def columns(self) -> list[str]:
        """The columns of labelled rows that hold the labels and their maturity."""
        return [*(one.column for one in self), *(one.maturity for one in self.further)]

    @property
    def axis(self) -> tuple[int, ...]:
        """The shape that the objectives add to an array. One objective adds no axis."""
        return (len(self),) if self.further else ()

    @property
    def parents(self) -> tuple[int | None, ...]:
        """For each, the place of the objective that it can only follow."""
        return tuple(self.index(one.after) if one.after else None for one in self)

    def named(self, name: str | None) -> Objective:
        """The objective of this name, or the main one for None."""
        if name is not None and name not in self.names:
            raise InputError(f"There is no objective {name!r}; choose from {', '.join(self.names)}.")
        return self.main if name is None else self[self.names.index(name)]


def objectives_of(schema: Schema) -> Objectives:
    task = _NEVER_NEGATIVE if schema.never_negative else TASKS[schema.task]
    found = {schema.columns.label: Objective(schema.columns.label, task, schema.click_wait, is_main=True)}
    for name, one in schema.objectives.items():
        task = _NEVER_NEGATIVE if name in schema.never_negative_objectives else TASKS[one.task]
        after = found[one.after] if one.after else None
        found[name] = Objective(name, task, one.wait or schema.click_wait, after=after)
    return Objectives(found.values())


def by_objective(array: NDArray[Number]) -> NDArray[Number]:
    """A view of [rows] or [rows, objectives] as [objectives, rows]."""
    return np.atleast_2d(array.T)


def never_negative(schema: Schema) -> set[str]:
    """The names of the objectives for which a model gives no score below zero."""
    return {objective.name for objective in objectives_of(schema) if objective.task is _NEVER_NEGATIVE}


def having_learned(schema: Schema, lowest_labels: Sequence[float]) -> Schema:
    """The schema of a model that has learned, for each objective, no lower label."""
    bounded = [
        objective.name
        for objective, lowest in zip(objectives_of(schema), lowest_labels, strict=True)
        if not objective.task.predicts_clicks and lowest >= 0
    ]
    further = tuple(name for name in bounded if name in schema.objectives)
    return schema.model_copy(
        update={"never_negative": schema.columns.label in bounded, "never_negative_objectives": further}
    )
