"""Aggregated rows (so many clicks out of so many impressions) become ordinary weighted rows.

Each click gets a row of its own, and the other impressions share a few rows for each click. That is a log
with sampled non-clicks, which counts, training, FTRL and the gate's intervals all treat rightly. Just two
heavy rows would hide how many clicks there are, and would throw FTRL from one extreme to the other.
"""

from collections.abc import Iterator

import polars as pl

from clickgate.config.schema import ID, LABEL, WEIGHT
from clickgate.ingestion.values import cells, numbers

SHOWN = "\x1fimpressions"
"""Until a row is spread, this holds its impressions and the label holds its clicks."""
_MOST_CLICK_ROWS = 1_000
_OTHER_ROWS_A_CLICK = 5
_FRAME_ROWS = 250_000
_PLACE = "\x1fplace"


def counts(values: pl.Series, decimal: str) -> pl.Series:
    """A report's counts. An empty cell or a dash is 0, and whatever else is no count is null."""
    found, wrong = numbers.parse(cells.single(values), decimal)
    found = found.fill_nan(0).fill_null(0)
    return found.set(wrong | ~found.is_between(0, 2**53) | (found != found.floor()), None)


def spread(rows: pl.DataFrame, negative_rate: float) -> Iterator[pl.DataFrame]:
    """Yield the weighted rows in order, in frames of bounded size. Rows of an ordinary log pass unchanged."""
    if SHOWN not in rows.columns:
        yield rows
        return
    clicks = pl.col(LABEL).fill_null(0).cast(pl.Int64)
    others = (pl.col(SHOWN).fill_null(1).cast(pl.Int64) - clicks).clip(0)
    click_rows = clicks.clip(upper_bound=_MOST_CLICK_ROWS)
    other_rows = others.clip(upper_bound=_OTHER_ROWS_A_CLICK * (click_rows + 1))
    size, place = (click_rows + other_rows).clip(1), pl.col(_PLACE)
    # Clicks lie evenly among the others, and weights are whole numbers that add up exactly.
    before, through = (((place + step) * click_rows + size // 2) // size for step in (0, 1))
    is_click = through > before
    of_others = (others + place - before) // other_rows.clip(1) / negative_rate
    weight = pl.when(is_click).then((clicks + before) // click_rows).otherwise(of_others)
    changes = {
        LABEL: pl.when(pl.col(LABEL).is_not_null()).then(is_click).cast(pl.Float32),
        WEIGHT: (weight * pl.col(WEIGHT)).cast(pl.Float32),
    }
    if ID in rows.columns:  # The first keeps the id, by which the row is known when it comes again.
        changes[ID] = pl.when(place == 0).then(ID).otherwise(pl.format("{}#{}", ID, place))
    frames = rows.with_columns((size.cum_sum() // _FRAME_ROWS).alias(_PLACE)).partition_by(_PLACE)
    for frame in frames:
        pieces = frame.with_columns(pl.int_ranges(size).alias(_PLACE)).explode(_PLACE)
        yield pieces.with_columns(**changes).drop(SHOWN, _PLACE)
