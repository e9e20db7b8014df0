"""Recognises a list whose values are another column's ids, such as the videos that a user has watched."""

from collections.abc import Sequence

import polars as pl

from clickgate.ingestion.inference import lists
from clickgate.ingestion.inference.sample import as_categories
from clickgate.ingestion.values import names

_MOST_CELLS = 20_000
_LEAST_SHARE, _LEAST_SHARE_OF_NUMBERS = 0.25, 0.5
_MANY_NUMBERS = 200
"""Two series of fewer codes overlap by chance, as those of tags and of categories do."""


def listed_column(column: pl.Series, separator: str | None, others: Sequence[pl.Series]) -> str | None:
    """The one among the categorical columns `others` whose values `column` lists, if there is one."""
    some = column.gather_every(1 + len(column) // _MOST_CELLS)
    members = (lists.split(some, separator) if separator else some).explode().cast(pl.String)
    if (values := as_categories(members).drop_nulls()).is_empty():
        return None
    distinct, are_numbers = values.unique().implode(), lists.mostly(values, r"^\d+$")
    if are_numbers and values.n_unique() < _MANY_NUMBERS and not names.has(column.name, names.EARLIER):
        return None
    fits = {}
    for other in (other for other in others if not are_numbers or names.suggests_id(other.name)):
        own = as_categories(other).drop_nulls()
        known = int(values.is_in(own.unique().implode()).sum()) / len(values)
        listed = int(own.is_in(distinct).sum()) / max(len(own), 1)
        if min(known, listed) >= _LEAST_SHARE_OF_NUMBERS if are_numbers else known >= _LEAST_SHARE:
            # Users and items may both be numbered from zero, and what is listed is then the item.
            fits[other.name] = bool(names.among([other.name], names.ITEMS)), known * listed
    return max(fits, key=fits.__getitem__, default=None)
