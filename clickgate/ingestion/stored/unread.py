"""Keeps the columns that a request sent and the model does not read, for a later model to learn.

The prediction log holds them as pairs of name and text, so that its own columns do not follow the callers'.
"""

from collections.abc import Sequence

import polars as pl

from clickgate.ingestion.values.chunks import folded

UNREAD = "_unread"
PAIRS = pl.List(pl.Struct({"name": pl.String, "text": pl.String}))


def packed(places: Sequence[int], names: Sequence[str], texts: Sequence[str | None], rows: int) -> pl.Series:
    """The column `UNREAD` of so many `rows`, from each cell's row, name and text."""
    if not places:
        return pl.Series(UNREAD, dtype=PAIRS).clear(rows)
    cells = pl.DataFrame({"row": places, "name": names, "text": pl.Series(texts, dtype=pl.String)})
    by_row = cells.drop_nulls().group_by("row").agg(pl.struct("name", "text").alias(UNREAD))
    every = pl.select(row=pl.int_range(rows))
    return every.join(by_row, on="row", how="left", maintain_order="left")[UNREAD]


def unpacked(pairs: pl.Series, names: Sequence[str]) -> list[pl.Series]:
    """A text column for each of `names` that was sent. As in a header, a name's case does not matter."""
    sent = pairs.explode(empty_as_null=False).drop_nulls().struct.field("name").unique()
    columns = []
    for name in names:
        if spellings := [other for other in sent if folded(other) == folded(name)]:
            own = pairs.list.filter(pl.element().struct.field("name").is_in(spellings))
            columns.append(own.list.first().struct.field("text").alias(name))
    return columns
