"""Defines what the reader of every format is given, and what it yields."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.values import limits

# No column of a log can have these names: `column_names` removes control characters.
LINE, TEXT, REASON = "\x1fline", "\x1ftext", "\x1freason"
MARKS = (LINE, TEXT, REASON)
ONE_IMPRESSION = "A row must be one impression, with its label in a column of its own; reshape the file"
NO_LINE_BREAKS = "line breaks are missing between JSON objects; write one object a line, as `jq -c .` does"
_NO_LINES = pl.DataFrame(schema={LINE: pl.Int64, TEXT: pl.String, REASON: pl.String})


class Chunk(NamedTuple):
    """A bounded run of a file's rows."""

    rows: pl.DataFrame
    """The sound rows, with their LINE and TEXT beside the file's own columns."""
    broken: pl.DataFrame = _NO_LINES
    """The rows that could not even be split into cells."""
    totals: pl.DataFrame = _NO_LINES
    """A report's lines that are sound but are no data."""

    @classmethod
    def of(cls, lines: pl.DataFrame, reason: pl.Expr | pl.Series) -> "Chunk":
        """Divide lines into rows and broken ones. A line is broken if it has a REASON, or gets `reason`."""
        lines, is_sound = lines.with_columns(pl.coalesce(REASON, reason)), pl.col(REASON).is_null()
        return cls(lines.filter(is_sound).drop(REASON), lines.select(MARKS).filter(~is_sound))


class Request(NamedTuple):
    """What a reader needs to know."""

    settings: Source
    names: Collection[str] = ()
    """The configured columns. A header that spells one in another case gets the configured spelling."""
    optional_label: str | None = None
    """The column that a file to score may lack even though it has no header to say so."""
    sparse: Collection[str] = ()
    """The columns that hold name:value pairs."""
    warn: Callable[[str], None] = lambda _: None
    """Is called with each doubt about how something was meant, perhaps more than once with the same."""
    uuids_as_bytes: bool = False
    """Read Parquet's UUIDs as raw bytes, as a model whose schema has `cell_rules` 1 learned them."""


Reader = Callable[[Request], Iterator[Chunk]]
"""Gives the rows of one source, from the first on, each time that it is called."""


def column_names(header: Sequence[str], configured: Collection[str]) -> list[str]:
    if len(header) > limits.COLUMNS:
        raise InputError(f"it has {len(header):,} columns, past the limit of {limits.COLUMNS:,}")
    cleaned = [re.sub(r"[\x00-\x1f\ufeff]", " ", name).strip() for name in header]
    spellings = {folded(name): name for name in configured if name not in cleaned}
    names: dict[str, None] = {}
    for place, found in enumerate(cleaned, 1):
        name = found if found in configured else spellings.get(folded(found), found)
        if name in names and name in configured:
            raise InputError(f"two of its columns are named {name!r}; rename or remove one")
        while not name or name in names:
            name = f"{name or 'column'}_{place}"
        names[name] = None
    return list(names)


def folded(name: str) -> str:
    """A name in the form in which `User ID`, `user-id` and `user_id` are equal."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def spark_pairs(found: dict[str, Any]) -> Any:
    """A vector of Spark ML, dense or sparse, as index:value pairs. Any other object stays as it is."""
    if not {"type", "values"} <= found.keys() <= {"type", "size", "indices", "values"}:
        return found
    pairs = zip(found.get("indices") or itertools.count(), found["values"] or (), strict=False)
    return [f"{index}:{value}" for index, value in pairs] if str(found["type"]) in ("0", "1") else found


def own_columns(chunk: pl.DataFrame) -> list[str]:
    return [name for name in chunk.columns if name not in MARKS]
