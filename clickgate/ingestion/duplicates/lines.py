"""Hashes the cells of some partitions' lines, so that two deliveries can be compared.

Hashes are computed from the stored rows whenever they are needed, and are never stored themselves.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, RESERVED, TIME, WEIGHT, Columns, Field
from clickgate.ingestion.stored.fields import conformed
from clickgate.ingestion.values.cells import column
from clickgate.storage import partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

KEY, HOLDER = "key", "holder"
OLD, OLD_TIME, SAME = "old", "old_time", "same"
NO_PAIRS = pl.DataFrame(
    schema={
        ID: pl.String,
        OLD: pl.String,
        OLD_TIME: pl.Datetime("us", "UTC"),
        HOLDER: pl.String,
        SAME: pl.Boolean,
    }
)
"""A pair is a delivered line's id; the id, time and batch of a stored line; and whether they are equal."""
_ROW_NUMBERS = re.compile(r"column_\d+|Unnamed: \d+|index|__index_level_\d+__")
"""Matches the columns of row numbers that pandas adds to a table that it saves."""


class AmbiguousError(Exception):
    """A file resembles stored rows, but it cannot be told whether it repeats them. The text is the reason."""


@dataclass(frozen=True)
class Lines:
    """The lines in some partitions. A line is one row, or in a report the rows that it was spread to."""

    storage: Storage
    config: Config
    partitions: Sequence[Partition]

    @cached_property
    def names(self) -> list[str]:
        """The columns that all the partitions have, beside the reserved ones."""
        first, *others = (partitions.scan(self.storage, p).collect_schema() for p in self.partitions)
        shared = (name for name in first if all(name in other for other in others))
        return [name for name in shared if name not in RESERVED and not _ROW_NUMBERS.fullmatch(name)]

    def of(self, holder: str) -> "Lines":
        return Lines(self.storage, self.config, [p for p in self.partitions if p.batch == holder])

    def cells(
        self, names: Sequence[str], choose: Callable[[pl.LazyFrame], pl.LazyFrame] = lambda rows: rows
    ) -> Iterator[pl.DataFrame]:
        """`ID`, `TIME`, `HOLDER`, and the hashes of `names` in the columns `0`, `1` and so on.

        One frame for each partition, or batch of a report, with those of its lines that `choose` leaves.
        """
        config = self.config
        kinds = dict(config.log_schema.log_fields)
        fields = [Field(name, kinds.get(name, "categorical")) for name in names if name not in RESERVED]
        hashes = {str(place): _hash(name, kinds.get(name), place) for place, name in enumerate(names)}
        is_report = bool(config.columns.impressions)
        # The rows of a report's line may lie in two partitions.
        for _, group in itertools.groupby(self.partitions, key=lambda p: p.batch if is_report else p.path):
            some = list(group)
            scans = [conformed(self.storage, self.config.source, p, config.log_schema, fields) for p in some]
            rows = _as_lines(pl.concat(scans).collect()).lazy() if is_report else scans[0]
            yield choose(rows).select(ID, TIME, pl.lit(some[0].batch).alias(HOLDER), **hashes).collect()

    def keyed(self, names: Sequence[str]) -> pl.DataFrame:
        """`ID`, `TIME`, `HOLDER`, and one hash of all `names` as `KEY`."""
        key = combined(range(len(names)))
        return pl.concat(cells.select(ID, TIME, HOLDER, key) for cells in self.cells(names))

    def among(self, ids: pl.Series, names: Sequence[str]) -> pl.DataFrame:
        """The `cells` of the lines with these ids."""
        return pl.concat(self.cells(names, lambda rows: rows.filter(pl.col(ID).is_in(ids.implode()))))

    def adds_columns_to(self, stored: "Lines") -> bool:
        new = [name for name in self.names if name not in stored.names]
        filled = pl.any_horizontal(False, *(column(name).count() > 0 for name in new))
        scans = (partitions.scan(self.storage, partition) for partition in self.partitions)
        return bool(new) and any(rows.select(filled).collect().item() for rows in scans)


def reserved(columns: Columns, kind: str) -> list[str]:
    """The reserved columns that a file's own cells fill. Rows without a time are given one."""
    is_labelled = kind == partitions.LOG
    filled = {TIME: columns.time, LABEL: is_labelled, WEIGHT: columns.weight or columns.impressions}
    return [name for name, is_filled in filled.items() if is_filled]


def combined(places: Sequence[int]) -> pl.Expr:
    """One hash of those columns of `Lines.cells`."""
    hashes = (pl.col(str(place)) for place in places)
    return functools.reduce(operator.xor, hashes, pl.repeat(0, pl.len(), dtype=pl.UInt64)).alias(KEY)


def line_ids(ids: pl.Series, lines: pl.Series) -> pl.Series:
    """The id of each report row's line. Its first row has that id, and the others add `#` and their place.

    An id of the user's may look like that too, so only those are shortened that then name one of `lines`.
    """
    stripped = ids.str.replace(r"#\d+$", "")
    return stripped.zip_with(stripped.is_in(lines.implode()), ids)


def as_pairs(new: pl.DataFrame, old: pl.DataFrame, on: list[str], same: bool | pl.Expr) -> pl.DataFrame:
    """Joins lines `on` some columns. In `same`, the stored line's other columns end in `_right`."""
    pairs = new.drop(HOLDER).join(
        old.with_columns(pl.col(ID).alias(OLD), pl.col(TIME).alias(OLD_TIME)), on=on
    )
    return pairs.with_columns(**{SAME: same}).select(NO_PAIRS.columns)


def one_to_one(new: pl.DataFrame, old: pl.DataFrame, *, same: bool) -> pl.DataFrame:
    """Pairs lines of equal `KEY`, each at most once, so that a line which one side has twice stays once."""
    rank = pl.int_range(pl.len()).over(KEY).alias("rank")
    new, old = (a.join(b, on=KEY, how="semi", maintain_order="left") for a, b in ((new, old), (old, new)))
    return as_pairs(new.with_columns(rank), old.with_columns(rank), [KEY, "rank"], same)


def _hash(name: str, kind: str | None, place: int) -> pl.Expr:
    # A table that is saved again often loses the digits that a 32-bit number cannot hold.
    is_number = kind == "numeric" or name in (LABEL, WEIGHT)
    return (column(name).cast(pl.Float32) if is_number else column(name)).hash(place + 1)


def _as_lines(rows: pl.DataFrame) -> pl.DataFrame:
    """A report's rows summed up again: the label is a line's clicks, and the weight its impressions."""
    weight = pl.col(WEIGHT).cast(pl.Float64)
    sums = {LABEL: (weight * pl.col(LABEL)).sum(), WEIGHT: weight.sum()}
    by_line = rows.with_columns(line_ids(rows[ID], rows[ID])).group_by(ID, maintain_order=True)
    return by_line.agg(pl.exclude(LABEL, WEIGHT).first(), **sums)
