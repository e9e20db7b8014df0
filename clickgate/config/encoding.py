"""How raw values become feature ids."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from clickgate.config.values import Frozen

MOST_VALUES = 1_024
"""The most values of one cell that a network reads. It covers the longest list that `recent` can keep."""


class Encoding(Frozen):
    min_count: PositiveInt | None = None
    """A value seen fewer times in training becomes its field's "unknown". By default it follows the rows."""
    max_categories: Annotated[int, Field(ge=1, le=50_000_000)] = 2_000_000
    """A field keeps at most this many values, the most frequent. It also bounds memory while counting."""
    numbers: Literal["buckets", "log_squared"] = "buckets"
    """`log_squared` is the paper's: floor(ln(x)²) scales one embedding a field."""
    buckets: Annotated[int, Field(ge=2, le=1_024)] | None = None
    """Quantile buckets for each number. By default it follows the rows."""
    max_values: Annotated[int, Field(ge=1, le=MOST_VALUES)] | None = None
    """Only the last so many values of a multi-valued cell are read. By default it follows the cells."""

    def min_count_for(self, rows: int) -> int:
        return self.min_count or (2 if rows < 1_000_000 else 4 if rows < 10_000_000 else 8)

    def buckets_for(self, rows: int) -> int:
        return self.buckets or min(max(round(math.cbrt(rows) / 2), 4), 128)
