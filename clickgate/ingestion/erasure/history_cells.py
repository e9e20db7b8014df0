"""Works out how a raw file's histories lose erased values, while the rest of their rows stays as it is.

An id such as 7 may also stand in a row's other cells. So each place where it stands gets a number of its own
in a trial copy, and the file's reader then shows which of those places are in a history.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.ingestion.erasure.copying import Changes, Copier
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.values.chunks import LINE, TEXT, Chunk, folded

_FIRST_MARKER = 10**15
_CANNOT_BE_REWRITTEN = "its format does not allow a value to be taken out of a history"
_VALUES = pl.DataFrame(
    schema={LINE: pl.Int64, "last": pl.Int64, "column": pl.String, "value": pl.String, "erased": pl.Boolean}
)


class HistoryCells:
    """Collects the rows of a file whose histories list an erased value."""

    def __init__(self, copier: Copier, read: Callable[[Delivery], Iterator[Chunk]], erased: Erased) -> None:
        self._copier, self._read, self._erased = copier, read, erased
        self._found = [_VALUES]

    def search(self, rows: pl.DataFrame) -> None:
        values = self._values_of(rows)
        self._found.append(values.filter(pl.col("erased").any().over(LINE)))

    def changes(self) -> Changes:
        """Raises `InputError` unless the changed rows read as before, less the erased values."""
        if (values := _in_order(self._found)).is_empty():
            return Changes()
        changes = _new_lists(values) if self._copier.is_parquet else self._new_texts(values)
        if not self._read_back(changes, values).equals(values.filter(~pl.col("erased"))):
            raise InputError(_CANNOT_BE_REWRITTEN)
        return changes

    def _new_texts(self, values: pl.DataFrame) -> Changes:
        rows = values.select(LINE, "last").unique().rows()
        numbers = {number for first, last in rows for number in range(first, last + 1)}
        texts = {number: line for number, line in self._copier.numbered_lines() if number in numbers}
        marked, places = dict(texts), dict[str, tuple[int, int, int]]()
        for number, line in texts.items():
            for start, end in reversed([*self._erased.spans_in(line)]):
                places[marker := str(_FIRST_MARKER + len(places))] = number, start, end
                marked[number] = marked[number][:start] + marker + marked[number][end:]
        markers = self._read_back(Changes(texts=marked), values)["value"]
        if len(markers) != values.height:
            raise InputError(_CANNOT_BE_REWRITTEN)
        wanted = (places[marker] for marker in markers.filter(values["erased"]) if marker in places)
        for number, start, end in sorted(wanted, reverse=True):
            texts[number] = self._without(texts[number], start, end)
        return Changes(texts=texts)

    def _without(self, line: str, start: int, end: int) -> str:
        """The line with spaces in place of one value. An array of JSON also loses a comma beside it."""
        before, after = line[:start], re.sub(r"^\.0+", "", line[end:])
        if line.lstrip("\ufeff \t").startswith("{"):
            after, commas = re.subn(r"^\s*,", "", after)
            before = before if commas else re.sub(r",\s*$", "", before)
        return before + self._copier.spaces_for(line[len(before) : len(line) - len(after)]) + after

    def _read_back(self, changes: Changes, values: pl.DataFrame) -> pl.DataFrame:
        """What the histories of the rows of `values` list in a copy with these changes."""
        lines, found, rows_read = values[LINE].unique(), [_VALUES], 0
        with tempfile.TemporaryDirectory(prefix="clickgate-redacting-") as folder:
            self._copier.write(changes, Path(folder, "copy"))
            for chunk in self._read(Delivery(LocalFileSystem(), f"{folder}/copy")):
                rows = chunk.rows.filter(pl.col(LINE).is_in(lines.implode()))
                found.append(self._values_of(rows))
                rows_read += rows.height
        if rows_read != len(lines):
            raise InputError(_CANNOT_BE_REWRITTEN)
        return _in_order(found)

    def _values_of(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A row for each value of each history: its row's first and last line, and whether it was erased."""
        last, value = pl.col(LINE) + pl.col(TEXT).str.count_matches("\n").fill_null(0), pl.col("value")
        found = (
            rows.select(LINE, last=last, column=pl.lit(folded(lists.name)), value=lists)
            .explode("value")
            .drop_nulls("value")
            .with_columns(erased=value.is_in(erased))
            for lists, erased in self._erased.histories_in(rows, raw=True)
        )
        return pl.concat([_VALUES, *found])


def _new_lists(values: pl.DataFrame) -> Changes:
    lists: dict[str, dict[int, list[str]]] = {}
    cells = values.group_by("column", LINE).agg(
        pl.col("value").filter(~pl.col("erased")), pl.col("erased").any()
    )
    for column, line, kept, _ in cells.filter("erased").rows():
        lists.setdefault(column, {})[line] = kept
    return Changes(lists=lists)


def _in_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).sort(LINE, "column", maintain_order=True)
