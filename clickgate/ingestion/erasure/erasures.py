"""The ledger's record of the values that were erased, and the test of whether a row or a text holds one.

The record keeps salted digests and never the values, so it can keep them out of later deliveries for good.
"""

import hashlib
import html
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal

import polars as pl

from clickgate.config.values import Frozen
from clickgate.ingestion.stored.unread import UNREAD, unpacked
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.chunks import folded
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

PREFIX = "erasures/"
MASK = "(erased)"
_LONGEST_LABEL = 40
"""A chart shortens a value to this many characters."""
_TOKEN_START = re.compile(r"(?<!\w)(?<!\d\.)(?=\S)")
_TOKEN_GOES_ON = re.compile(r"\w|(?<=\d)\.\d*[1-9]")


class Erasure(Frozen):
    format: Literal[1] = 1
    id: str
    column: str
    actor: str
    reason: str
    time: datetime
    salt: str
    digests: tuple[str, ...]
    """There is a digest for each value, and none if the whole column was dropped from the stored rows."""
    spellings: tuple[str, ...] = ()
    """The digests of the values as reports escape or shorten them."""
    lengths: tuple[int, ...] = ()
    """The lengths of the values and of their spellings, so that they can be found inside a text."""
    aliases: tuple[str, ...] = ()
    """The names under which clickgate itself stores the column, such as `_id`."""
    histories: tuple[str, ...] = ()
    """The fields that list earlier values of the column. They lose the values, and their rows stay."""
    history_separators: dict[str, str] = {}
    """What parts their values in rows that were stored as text, before a model read the field."""
    separator: str | None = None
    """What parts the values, if a cell of the column holds several."""
    rows: int = 0
    """How many rows were taken out of the log."""
    versions: tuple[str, ...] = ()
    """The versions that learned from those rows."""
    finished: bool = False


def every(ledger: Ledger) -> list[Erasure]:
    """Every erasure on record, oldest first."""
    return records.under(ledger, PREFIX, Erasure)


def count(ledger: Ledger, *, finished: bool = False) -> int:
    return records.count_under(ledger, PREFIX, flagged="finished" if finished else None)


def record(connection: Transaction, erasure: Erasure) -> None:
    """Keep `erasure`, in place of any earlier state of it."""
    records.put(connection, PREFIX + erasure.id, erasure, with_receipt=True)


def digests_of(values: Sequence[str], earlier: Sequence[Erasure]) -> dict[str, object]:
    """The fields of an `Erasure` that stand for `values`. A workspace's erasures share one salt."""
    salt = earlier[0].salt if earlier else secrets.token_hex(16)
    spellings = {spelling for value in values for spelling in _spellings(value)}
    return {
        "salt": salt,
        "digests": sorted({_digest(salt, value) for value in values}),
        "spellings": sorted({_digest(salt, spelling) for spelling in spellings - set(values)}),
        "lengths": sorted(set(map(len, spellings))),
    }


class Erased:
    """Finds the values of some erasures in rows and in text. It is false if there are none."""

    def __init__(self, erasures: Iterable[Erasure]) -> None:
        self._erasures = [erasure for erasure in erasures if erasure.digests]
        self._salt = self._erasures[0].salt if self._erasures else ""
        self._by_column: dict[tuple[str, str | None], set[str]] = {}
        self._by_history: dict[str, set[str]] = {}
        self._separators: dict[str, str] = {}
        for erasure in self._erasures:
            self._separators |= erasure.history_separators
            for name in (folded(erasure.column), *erasure.aliases):
                self._by_column.setdefault((name, erasure.separator), set()).update(erasure.digests)
            for name in erasure.histories:
                self._by_history.setdefault(name, set()).update(erasure.digests)
        self._anywhere = {digest for e in self._erasures for digest in (*e.digests, *e.spellings)}
        self._lengths = sorted({length for e in self._erasures for length in e.lengths}, reverse=True)
        self.columns = {erasure.column for erasure in self._erasures}

    def __bool__(self) -> bool:
        return bool(self._erasures)

    def reads(self, names: Iterable[str]) -> list[str]:
        """Those of a frame's columns in which an erased value may stand."""
        wanted = {name for name, _ in self._by_column} | {*self._by_history, UNREAD}
        return [name for name in names if name in wanted or folded(name) in wanted]

    def lacks_a_column(self, found: Iterable[str], expected: Iterable[str]) -> bool:
        """Whether an erased column, or a history of one, is `expected` of a file and not `found` in it."""
        searched = {*map(folded, (*self.columns, *self._by_history))}
        return bool(searched & {*map(folded, expected)} - {*map(folded, found)})

    def holds(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, whether it has an erased value in the column that it was erased from."""
        found = pl.repeat(False, rows.height, eager=True)
        for (wanted, separator), digests in self._by_column.items():
            for column in _columns_named(rows, wanted):
                found |= self._cells_with(column, digests, separator)
        return found

    def histories_in(self, rows: pl.DataFrame, *, raw: bool = False) -> Iterator[tuple[pl.Series, list[str]]]:
        """Each history as lists, with the erased values in them. `raw` cells are as a file has them."""
        for name, digests in self._by_history.items():
            for lists in (rows[own] for own in rows.columns if folded(own) == folded(name)):
                if raw or lists.dtype == pl.String:
                    members = cells.categories(
                        pl.first(), lists.dtype, self._separators.get(name, ","), (), True
                    )
                    lists = lists.to_frame().select(members.alias(lists.name)).to_series()
                if lists.dtype == cells.TYPES["multi"]:
                    yield lists, self._among(lists.explode(), digests)

    def with_clean_histories(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(
            without_values(lists, values) for lists, values in self.histories_in(rows) if values
        )

    def without(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` as they would be if the values had never come."""
        return self.with_clean_histories(rows.filter(~self.holds(rows))) if self else rows

    def among(self, values: pl.Series) -> list[str]:
        """The distinct `values` that were erased, from whichever column."""
        return self._among(values, self._anywhere)

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        """Where an erased value stands in `text` as a whole word, whatever it means there."""
        done = 0
        for start in (match.start() for match in _TOKEN_START.finditer(text)):
            for end in (start + length for length in self._lengths if start >= done):
                is_whole = end <= len(text) and not _TOKEN_GOES_ON.match(text, end)
                if is_whole and _digest(self._salt, text[start:end]) in self._anywhere:
                    yield start, (done := end)

    def is_in(self, text: str) -> bool:
        return any(self.spans_in(text))

    def _cells_with(self, column: pl.Series, digests: set[str], separator: str | None) -> pl.Series:
        frame, cell = column.to_frame("cell"), pl.col("cell")
        if isinstance(column.dtype, pl.List) and isinstance(column.dtype.inner, pl.Struct):
            values = frame.select(cell.list.eval(pl.element().struct.field("name"))).to_series()
        elif separator or isinstance(column.dtype, pl.List):
            values = frame.select(
                cells.categories(cell, column.dtype, separator or ",", (), True)
            ).to_series()
        else:
            values = frame.select(cells.category(cell, ())).to_series()
            return values.is_in(self._among(values, digests)).fill_null(False)
        erased = self._among(values.explode(), digests)
        return values.list.eval(pl.element().is_in(erased)).list.any().fill_null(False)

    def _among(self, values: pl.Series, digests: set[str]) -> list[str]:
        return [v for v in values.drop_nulls().unique().to_list() if _digest(self._salt, v) in digests]


def erased(ledger: Ledger) -> Erased:
    return Erased(every(ledger))


def without_values(lists: pl.Series, values: Sequence[str]) -> pl.Series:
    """The lists without `values`. One that is left empty is missing, as it would have been without them."""
    if not values:
        return lists
    kept = pl.first().list.filter(~pl.element().is_in(values))
    return lists.to_frame().select(pl.when(kept.list.len() > 0).then(kept)).to_series()


def _columns_named(rows: pl.DataFrame, wanted: str) -> Iterator[pl.Series]:
    yield from (rows[name] for name in rows.columns if wanted in (name, folded(name)))
    if UNREAD in rows.columns:
        yield from unpacked(rows[UNREAD], [wanted])


def _spellings(value: str) -> set[str]:
    labels = {value, repr(value[:_LONGEST_LABEL])[1:-1]}
    in_pages = {html.escape(label, quote=False) for label in labels}
    in_pages |= {page.replace('"', "&#34;").replace("'", "&#39;") for page in in_pages}
    return {*labels, *in_pages, value.replace('"', '""'), json.dumps(value)[1:-1]}


def _digest(salt: str, value: str) -> str:
    return hashlib.sha256(f"{salt}{value}".encode(errors="surrogatepass")).hexdigest()[:24]
