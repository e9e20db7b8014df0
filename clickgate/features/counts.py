"""Rolling impression and click counts per entity.

A step's counts are stamped at its end plus the click wait. Feast's join includes equal times, so
this is the earliest stamp at which no row can see its own label, or a click that was still to come.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.schema import TIME, WEIGHT
from clickgate.features.stages import key_of
from clickgate.features.views import STAMP, Rolling, View
from clickgate.objectives import Objective

KEY = "key"
_PRIOR_IMPRESSIONS = 8
"""A click rate is pulled toward the whole log's rate as if by this many more impressions."""
_TOTALS = ("impressions", "clicks")


def settings(view: View) -> Rolling:
    if view.rolling is None:
        raise ValueError(f"{view.name} is not computed from the log")
    return view.rolling


def delay(view: View) -> timedelta:
    """Return the time from the start of a step to the stamp of its counts."""
    return settings(view).step + view.wait


def first_stamp(view: View, time: pl.Expr) -> pl.Expr:
    """The stamp of the first counts that include an impression at `time`."""
    return time.dt.truncate(settings(view).step) + delay(view)


def stamp_of(view: View, time: datetime) -> datetime:
    """Return the stamp of the first counts that include an impression at this one time."""
    stamp: datetime = pl.select(first_stamp(view, pl.lit(time))).item()
    return stamp


def latest_stamp(view: View, time: pl.Expr) -> pl.Expr:
    """The last stamp at or before `time`. Every time up to the next stamp sees the same counts."""
    return (time - view.wait).dt.truncate(settings(view).step) + view.wait


def step_totals(view: View, objective: Objective, logs: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """Total each key's impressions and clicks in each single step. Rows without a key count under null."""
    weight, label = pl.col(WEIGHT).cast(pl.Float64), pl.col(objective.column)
    groups = key_of(view).alias(KEY), first_stamp(view, pl.col(TIME)).alias(STAMP)
    totals = (
        rows.group_by(groups).agg(impressions=weight.sum(), clicks=(weight * label).sum()).collect()
        for rows in logs
    )
    return pl.concat(totals).group_by(KEY, STAMP).sum()


def overall_totals(steps: pl.LazyFrame) -> pl.LazyFrame:
    """Sum the result of `step_totals` over all keys."""
    return steps.group_by(STAMP).agg(pl.col(_TOTALS).sum())


def rolling_counts(view: View, steps: pl.DataFrame, overall: pl.DataFrame) -> pl.DataFrame:
    """Return, for each row of `steps`, its key's counts over the window that ends at that step."""
    window = settings(view).window
    priors = (
        overall.sort(STAMP)
        .with_columns(pl.col(_TOTALS).rolling_sum_by(STAMP, window))
        .select(STAMP, prior=pl.col("clicks") / pl.col("impressions"))
    )
    # A key's trailing total is its running total less the one that stood a window earlier.
    running = steps.drop_nulls(KEY).sort(STAMP).with_columns(pl.col(_TOTALS).cum_sum().over(KEY))
    expired = running.with_columns(pl.col(STAMP) + window)
    impressions, clicks = (pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in _TOTALS)
    rate = (clicks + _PRIOR_IMPRESSIONS * pl.col("prior")) / (impressions + _PRIOR_IMPRESSIONS)
    measures = (clicks, rate) if view.objective else (impressions, clicks, rate)
    return (
        running.join_asof(expired, on=STAMP, by=KEY, check_sortedness=False)
        .join(priors, on=STAMP)
        .select(
            pl.col(KEY).alias(view.join_key),
            STAMP,
            # Rounding hides the order of summation, so a recomputed count is the same number.
            *(
                value.fill_nan(None).round(9).alias(name)
                for value, name in zip(measures, view.stored_names, strict=True)
            ),
        )
    )
