"""The `encoding` section of the settings."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from clickgate.config.values import Frozen

MOST_VALUES = 1_024
"""The most values of one cell that a network reads. It covers the longest list that `recent` can keep."""


class Encoding(Frozen):
    """How raw values become a network's feature ids. `fm-ftrl` hashes values and reads none of these."""

    min_count: PositiveInt | None = None
    """A value that training sees fewer times becomes its field's "unknown". By default it is 2, then 4 from a
    million rows, and 8 from ten million.
    """
    max_categories: Annotated[int, Field(ge=1, le=50_000_000)] = 2_000_000
    """A field keeps at most this many values, the most frequent. It also bounds memory while counting: counts
    are exact until a field has twice as many values.
    """
    numbers: Literal["buckets", "log_squared"] = "buckets"
    """`buckets` gives each quantile of a number its own embedding. `log_squared` follows the DeepLight paper:
    a field has one embedding, scaled by floor(ln(x)²) above 2 and by its mirror image below −2.
    """
    buckets: Annotated[int, Field(ge=2, le=1_024)] | None = None
    """The quantile buckets of each number. By default there are half the cube root of the rows, from 4 to
    128.
    """
    max_values: Annotated[int, Field(ge=1, le=MOST_VALUES)] | None = None
    """Only the last so many values of a multi-valued cell are read. By default it is the longest cell in
    training. Every row pays for the room, so past 64 values the longest thousandth of the cells is not
    counted.
    """

    def min_count_for(self, rows: int) -> int:
        return self.min_count or (2 if rows < 1_000_000 else 4 if rows < 10_000_000 else 8)

    def buckets_for(self, rows: int) -> int:
        return self.buckets or min(max(round(math.cbrt(rows) / 2), 4), 128)
