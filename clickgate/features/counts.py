"""Rolling impression and click counts per entity.

A step's counts are stamped at its end plus the click wait. Feast's join includes equal times, so
this is the earliest stamp at which no row can see its own label, or a click that was still to come.
"""

from collections.abc import Iterable
from datetime import datetime

import polars as pl

from clickgate.config.schema import LABEL, TIME, WEIGHT, Counts
from clickgate.features.views import STAMP, View
from clickgate.logs.cells import column

_PRIOR_IMPRESSIONS = 8
"""A click rate is pulled toward the whole log's rate as if by this many more impressions."""
_TOTALS = ("impressions", "clicks")


def _counts(view: View) -> Counts:
    if view.counts is None:
        raise ValueError(f"{view.name} is not a view of counts")
    return view.counts


def stamp_of(view: View, time: datetime) -> datetime:
    """The stamp of the first counts that include an impression at `time`."""
    stamp: datetime = pl.select(_stamp(view, pl.lit(time))).item()
    return stamp


def latest_stamp(view: View, time: pl.Expr) -> pl.Expr:
    """The last stamp at or before `time`. Every time up to the next stamp sees the same counts."""
    return (time - view.click_wait).dt.truncate(_counts(view).step) + view.click_wait


def rolling_counts(view: View, logs: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """One row for each key and each step in which it had impressions."""
    window = _counts(view).window
    weight = pl.col(WEIGHT).cast(pl.Float64)
    steps = (
        pl.concat(
            rows.group_by(key=column(view.key), stamp=_stamp(view, pl.col(TIME)))
            .agg(impressions=weight.sum(), clicks=(weight * pl.col(LABEL)).sum())
            .collect()
            for rows in logs
        )
        .group_by("key", "stamp")
        .sum()
        .sort("stamp", "key")
    )
    trailing = pl.col(_TOTALS).rolling_sum_by("stamp", window)
    overall = (
        steps.group_by("stamp", maintain_order=True)
        .agg(pl.col(_TOTALS).sum())
        .with_columns(trailing)
        .select("stamp", prior=pl.col("clicks") / pl.col("impressions"))
    )
    # A key's trailing total is its running total less the one that stood a window earlier.
    running = steps.drop_nulls("key").with_columns(pl.col(_TOTALS).cum_sum().over("key"))
    expired = running.with_columns(pl.col("stamp") + window)
    impressions, clicks = (pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in _TOTALS)
    rate = (clicks + _PRIOR_IMPRESSIONS * pl.col("prior")) / (impressions + _PRIOR_IMPRESSIONS)
    return (
        running.join_asof(expired, on="stamp", by="key", check_sortedness=False)
        .join(overall, on="stamp", maintain_order="left")
        .select(
            pl.col("key").alias(view.join_key),
            pl.col("stamp").alias(STAMP),
            # Rounding hides the order of summation, so a recomputed count is the same number.
            *(
                value.fill_nan(None).round(9).alias(name)
                for value, name in zip((impressions, clicks, rate), view.stored_names, strict=True)
            ),
        )
    )


def _stamp(view: View, time: pl.Expr) -> pl.Expr:
    step = _counts(view).step
    return time.dt.truncate(step) + step + view.click_wait
