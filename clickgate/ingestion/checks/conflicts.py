"""Finds the rows of a side table that say different things about one key at one time."""

from collections.abc import Iterable

import polars as pl

from clickgate.config.schema import TIME
from clickgate.ingestion.rows import Roles
from clickgate.ingestion.values.cells import column
from clickgate.ingestion.values.chunks import LINE


def conflicts(chunks: Iterable[pl.DataFrame], roles: Roles) -> pl.DataFrame:
    """The `LINE` and `why` of each conflicting row. All are bad, since nothing tells which is right."""
    subject = pl.struct(*map(column, roles.keys), *([TIME] if roles.time else []))
    values = pl.struct(column(field.name) for field in roles.fields)
    hashed = [
        rows.select(LINE, high=subject.hash(1), low=subject.hash(2), said=values.hash()) for rows in chunks
    ]
    if not hashed:
        return pl.DataFrame(schema={LINE: pl.Int64, "why": pl.String})
    same = ("high", "low")
    repeated = pl.concat(hashed).filter(pl.struct(same).is_duplicated())
    line, differs = pl.col(LINE), pl.col("said") != pl.col("said").first()
    pairs = repeated.group_by(same).agg(one=line.first(), other=line.filter(differs).first()).drop_nulls()
    way_out = (
        "Keep one of them" if roles.time else "Keep one of them, or date the rows with the entity's `time`"
    )
    why = pl.format(
        "{}: lines {} and {} give one key different values. {}",
        pl.lit(", ".join(roles.keys)),
        "one",
        "other",
        pl.lit(way_out),
    )
    return repeated.join(pairs, on=same).select(LINE, why=why)
