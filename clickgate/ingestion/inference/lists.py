"""Finds the columns that hold several values a cell, and what parts those values."""

from collections.abc import Sequence

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.values import cells, names, numbers
from clickgate.ingestion.values.names import has

MEASURE = r"^\s*(\S+:)?[+-]?\d*\.\d*[1-9]\d*([eE][+-]?\d+)?$"
"""Matches a number with a fraction, perhaps under a name."""


def mostly(texts: pl.Series, pattern: str, share: float = 0.5) -> bool:
    return bool(texts.str.contains(pattern).sum() > share * texts.count())


def split(texts: pl.Series, separator: str) -> pl.Series:
    return texts.to_frame().select(cells.split(pl.first(), separator)).to_series()


def separator_of(column: pl.Series, decimal: str) -> str | None:
    if column.dtype != pl.String:
        return None
    marks = sorted(",|;\x02^", key=lambda mark: -column.str.contains(mark, literal=True).sum())
    return next((mark for mark in (*marks, " ") if _is_list(column, mark, decimal)), None)


def _is_list(column: pl.Series, separator: str, decimal: str) -> bool:
    """Whether its parts recur in other combinations, as the halves of `Paris, France` do not."""
    if column.str.contains(f"\\x{ord(separator):02x}|{cells.BRACKETED}").sum() < 0.02 * len(column):
        return False
    distinct = column.drop_nulls().unique()
    parts = split(distinct, separator)
    values, is_long = parts.explode().str.strip_chars(), (parts.list.len() > 2).any()
    if mostly(distinct, r"""^\[(['"].*)?\]$""") or (is_long and mostly(values, MEASURE)):
        return True
    is_range = mostly(distinct, r"^[\[(].*\d.*[\])]$") and not is_long
    is_number = not numbers.parse(distinct, decimal)[1].any() and not has(column.name, names.LIST)
    # Names and titles have spaces too. They stay whole categories for as long as they repeat.
    is_prose = separator == " " and not mostly(values, r"\d", 0.9) and len(distinct) < 0.98 * column.count()
    is_prose = is_prose and not (column.name.endswith("_seq") or has(column.name, names.LIST))
    return len(values) >= 3 * values.n_unique() and not (is_range or is_number or is_prose)


def decimal_mark(rows: pl.DataFrame, marks: pl.DataFrame, given: Sequence[str] = ()) -> str:
    """The decimal mark that the columns of numbers show. `given` are columns known to hold counts."""
    texts = (column for column in rows if column.dtype == pl.String)
    amounts = [c for c in texts if _are_amounts(c.head(1_000)) and not separator_of(c, ",")]
    if any(mostly(column, r"^\d+\.\d\d?$") and not has(column.name, "version") for column in amounts):
        for name in (c.name for c in amounts if not has(c.name, names.QUANTITY) and separator_of(c, ".")):
            raise InputError(f'{name} may hold lists or decimal commas. Set source.decimal to "." or ","')
    counts = [
        n for some in names.likeliest_counts(rows.columns, names.CLICKS + names.IMPRESSIONS) for n in some
    ]
    return numbers.decimal_mark(rows.hstack(marks), [c.name for c in amounts], [*counts, *given]) or "."


def _are_amounts(texts: pl.Series) -> bool:
    return mostly(numbers.bare(texts), r"^[+-]*[\d.,\s]*$")


def are_fields(pairs: pl.Series) -> bool:
    """Whether every row has as many index:value pairs, and an index always stands in the same place."""
    if pairs.list.len().n_unique() != 1 or not pairs[0].str.contains(r"^\d+:").all():
        return False
    index = pairs.head(20_000).explode().str.extract(r"^([^:]*)")
    places = index.to_frame().with_columns(place=pl.int_range(pl.len()) % len(pairs[0]))
    return places.n_unique() == index.n_unique()
