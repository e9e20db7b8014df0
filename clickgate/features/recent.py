"""Computes each entity's last clicked items. They are stamped as counts are, so no row sees its own click."""

from collections.abc import Iterable

import polars as pl

from clickgate.config.schema import ID, TIME, Recent
from clickgate.features.counts import KEY, first_stamp, settings
from clickgate.features.stages import key_of
from clickgate.features.views import STAMP, View
from clickgate.ingestion.values.cells import column
from clickgate.objectives import Objective

_ITEMS = "items"


def step_clicks(
    view: View, recent: Recent, objective: Objective, logs: Iterable[pl.LazyFrame]
) -> pl.DataFrame:
    """List each key's last clicked items in each single step, oldest first."""
    wanted = key_of(view).alias(KEY), column(recent.of).alias(_ITEMS), TIME, ID
    is_click = pl.col(objective.column) > 0
    clicks = pl.concat(rows.filter(is_click).select(wanted).drop_nulls().collect() for rows in logs)
    return (
        clicks.sort(TIME, ID)
        .group_by(KEY, first_stamp(view, pl.col(TIME)).alias(STAMP))
        .agg(pl.col(_ITEMS).tail(recent.last))
    )


def rolling_clicks(view: View, recent: Recent, steps: pl.DataFrame) -> pl.DataFrame:
    """List, for each row of `steps`, its key's last clicked items in the window that ends at that step."""
    # With all items in one column, in the order of key and time, each answer is a stretch of that column.
    steps, length = steps.sort(KEY, STAMP), pl.col(_ITEMS).list.len().cast(pl.Int64)
    items = steps[_ITEMS].explode(empty_as_null=False)
    places = steps.select(KEY, STAMP, start=length.cum_sum() - length, end=length.cum_sum())
    # A window begins with the first of its key's steps that has not expired.
    expiries = places.select(KEY, pl.col(STAMP) + settings(view).window, "start")
    stretches = places.drop("start").join_asof(
        expiries, on=STAMP, by=KEY, strategy="forward", allow_exact_matches=False, check_sortedness=False
    )
    taken = pl.int_ranges(pl.max_horizontal("start", pl.col("end") - recent.last), "end")
    listed = stretches.select(taken.alias(_ITEMS)).with_row_index().explode(_ITEMS, empty_as_null=False)
    lists = listed.with_columns(items.gather(listed[_ITEMS])).group_by("index", maintain_order=True).all()
    return stretches.select(
        pl.col(KEY).alias(view.join_key), STAMP, lists[_ITEMS].alias(view.stored_names[0])
    )
