"""Computes each entity's last clicked items.

A click in the log is stamped as counts are, so no row sees its own. A live one is stamped when it arrived.
"""

from collections.abc import Iterable

import polars as pl

from clickgate.config.schema import ID, TIME, Recent
from clickgate.features.counts import KEY, first_stamp, settings
from clickgate.features.live_clicks import SHOWN
from clickgate.features.stages import key_of
from clickgate.features.views import STAMP, View
from clickgate.ingestion.values.cells import column
from clickgate.objectives import Objective

_ITEMS = "items"


def step_clicks(
    view: View,
    recent: Recent,
    objective: Objective,
    logs: Iterable[pl.LazyFrame],
    live: pl.DataFrame | None,
) -> pl.DataFrame:
    """List each key's last clicked items for each stamp, oldest first.

    A click that is also among the `live` ones gets the earlier of its two stamps.
    """
    wanted = key_of(view).alias(KEY), column(recent.of).alias(_ITEMS), TIME, ID
    is_click, in_the_log = pl.col(objective.column) > 0, first_stamp(view, pl.col(TIME)).alias(STAMP)
    parts = [rows.filter(is_click).select(*wanted, in_the_log).drop_nulls().collect() for rows in logs]
    if live is not None:
        own = live.with_columns(pl.col(TIME).alias(STAMP), pl.col(SHOWN).alias(TIME))
        parts.append(own.filter(pl.col(STAMP) < in_the_log).select(*wanted, STAMP).drop_nulls())
    clicks = pl.concat(parts).sort(STAMP).unique([ID, KEY, _ITEMS], keep="first")
    return clicks.sort(TIME, ID).group_by(KEY, STAMP).agg(pl.col(_ITEMS).tail(recent.last))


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
