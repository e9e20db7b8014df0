"""The list of a table's files. It is a file itself, so the ledger's record stays small as the table grows."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal

import polars as pl

from clickgate.config.values import Frozen
from clickgate.features.published import Table
from clickgate.features.tables.pieces import BEGINNING, END, Piece, Pieces, checksum
from clickgate.features.views import View
from clickgate.storage.files import Files

FOLDER = "features"
UNREADABLE = (FileNotFoundError, ValueError, pl.exceptions.PolarsError)
"""What reading a lost or damaged table raises."""


class Contents(Frozen):
    format: Literal[1] = 1
    rows: Pieces = ()
    """The feature rows, which Feast reads."""
    steps: Pieces = ()
    """For counts: each key's totals in each single step, from which the rows are summed."""
    thinned_through: datetime = BEGINNING
    """For a side table: the last stamp at which rows that changed nothing were left out."""

    @property
    def paths(self) -> list[str]:
        return [piece.path for piece in (*self.rows, *self.steps)]


def rows_folder(view: View) -> str:
    return f"{FOLDER}/{view.name}/rows"


def steps_folder(view: View) -> str:
    return f"{FOLDER}/{view.name}/steps"


def is_single_file(table: Table) -> bool:
    """Whether it is in the first format, where the ledger named one Parquet file with all the rows."""
    return bool(table.path and table.path.endswith(".parquet"))


def load(files: Files, table: Table) -> Contents:
    if table.path is None:
        return Contents()
    if is_single_file(table):
        return Contents(rows=(Piece(path=table.path, rows=0, first=BEGINNING, last=END),))
    return Contents.model_validate_json(files.local(table.path).read_bytes())


def save(files: Files, view: View, contents: Contents) -> str | None:
    """Its path; none if it lists nothing."""
    if not contents.paths:
        return None
    content = contents.model_dump_json().encode()
    path = f"{FOLDER}/{view.name}/{checksum(content)}.json"
    files.write(path, content)
    return path


def paths_of(files: Files, table: Table) -> set[str]:
    """Every file that the table consists of."""
    return {table.path, *load(files, table).paths} if table.path else set()


def is_whole(files: Files, table: Table, present: set[str], *, verify: bool) -> bool:
    """Whether its files are among those `present` and, with `verify`, hold what was written."""
    try:
        paths = paths_of(files, table)
        if not paths <= present:
            return False
        return not verify or all(_is_intact(files.local(path), is_single_file(table)) for path in paths)
    except UNREADABLE:
        return False


def remove_unnamed(files: Files, tables: Iterable[Table]) -> None:
    """Remove replaced files, and those of killed runs. The caller holds the `features` lock."""
    named = {path for table in tables for path in paths_of(files, table)}
    for path in set(files.find(FOLDER)) - named:
        files.remove(path)
    # Feast reads a whole folder of local copies, and another machine may have replaced some of them.
    for path in set(files.copies(FOLDER)) - named:
        files.forget_copy(path)


def copy_table(source: Files, target: Files, table: Table) -> None:
    """The caller holds the source's `features` lock, so that no file is replaced meanwhile."""
    for path in paths_of(source, table):
        target.upload(source.local(path), path)


def _is_intact(path: Path, single_file: bool) -> bool:
    if single_file:
        return pl.read_parquet(path, glob=False).height > 0
    return checksum(path.read_bytes()) == path.stem
