"""Measures an objective without bias on rows whose events are still coming in.

Say that a share F of a row's events would have been reported by now: its maturity. Its label y is then, on
average, F times its final one. So the label y / F with the weight F stands for the final label, and every
measure that is linear in the labels comes out as it will once all events are in. AUC, log loss and
calibration are. Such a label can exceed 1: the row then also takes back some of the non-events.

This takes the delay to be independent of the score. Chapelle (2014), "Modeling Delayed Feedback in Display
Advertising", describes the problem.
"""

import polars as pl

from clickgate.config.schema import WEIGHT
from clickgate.objectives import Objective


def label_so_far(objective: Objective) -> pl.Expr:
    """What has happened so far. It is 0 where nothing is known, and without the objective that it follows."""
    label = pl.col(objective.column)
    if objective.is_main:
        return label
    label = pl.when(maturity(objective) > 0).then(label).otherwise(0)
    return label * label_so_far(objective.after) if objective.after else label


def maturity(objective: Objective) -> pl.Expr:
    """The share of each row's outcome that is known, from 0 to 1."""
    known = pl.col(objective.column).is_not_null().cast(pl.Float32)
    if objective.is_main:
        return known
    known *= pl.col(objective.maturity).fill_null(0)
    return known * (maturity(objective.after) > 0) if objective.after else known


def as_measured(objective: Objective, rows: pl.DataFrame) -> pl.DataFrame:
    """The same rows, with the labels and the weights on which `objective` is to be measured.

    A row that says nothing has the weight 0. So has one that lacks what the objective can only follow.
    """
    if objective.is_main:
        return rows
    known = maturity(objective)
    weight = known * (pl.col(WEIGHT) if WEIGHT in rows.columns else 1)
    return rows.with_columns(
        pl.when(known > 0).then(label_so_far(objective) / known).otherwise(0).alias(objective.column),
        (weight * label_so_far(objective.after) if objective.after else weight).alias(WEIGHT),
    )
