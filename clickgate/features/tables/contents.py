"""Lists a table's pieces. The list is a file itself, so the ledger's record does not grow with the table."""

from datetime import datetime
from typing import Literal

import polars as pl

from clickgate.config.values import Frozen
from clickgate.features.published import PublishedFeatures, PublishedTable
from clickgate.features.tables import upgrades
from clickgate.features.tables.pieces import BEGINNING, Pieces, checksum
from clickgate.features.views import View
from clickgate.storage.files import Files

FOLDER = "features"
REPLICA_SUFFIX = ".arrow"
UNREADABLE = (FileNotFoundError, ValueError, pl.exceptions.PolarsError)
"""What reading a lost or damaged table raises."""


class TableContents(Frozen):
    format: Literal[1] = 1
    rows: Pieces = ()
    """The feature rows, which Feast reads."""
    steps: Pieces = ()
    """Counts and recent clicks also keep each key's totals in each step, and sum the rows from those."""
    thinned_through: datetime = BEGINNING
    """Up to this stamp, a side table leaves out the delivered rows that changed nothing."""

    @property
    def paths(self) -> list[str]:
        return [piece.path for piece in (*self.rows, *self.steps)]


def rows_folder(view: View) -> str:
    return f"{FOLDER}/{view.name}/rows"


def steps_folder(view: View) -> str:
    return f"{FOLDER}/{view.name}/steps"


def replica_folder(view: View) -> str:
    return f"{FOLDER}/{view.name}/replica"


def load(files: Files, table: PublishedTable) -> TableContents:
    if table.path is None:
        return TableContents()
    if single := upgrades.single_file(table.path):
        return TableContents(rows=single)
    return TableContents.model_validate_json(files.local(table.path).read_bytes())


def save(files: Files, view: View, contents: TableContents) -> str | None:
    """Write the list and return its path, or return None if it lists nothing."""
    if not contents.paths:
        return None
    content = contents.model_dump_json().encode()
    path = f"{FOLDER}/{view.name}/{checksum(content)}.json"
    files.write(path, content)
    return path


def paths_of(files: Files, table: PublishedTable) -> set[str]:
    """Return the path of every file of the table, including the list itself."""
    return {table.path, *load(files, table).paths} if table.path else set()


def is_whole(files: Files, table: PublishedTable, present: set[str], *, verify: bool) -> bool:
    """Whether its files are among those `present` and, with `verify`, hold what was written."""
    try:
        paths = paths_of(files, table)
        if not (verify and paths <= present):
            return paths <= present
        if single := upgrades.single_file(table.path):
            return upgrades.is_readable(files, single)
        return all(checksum(file.read_bytes()) == file.stem for file in map(files.local, paths))
    except UNREADABLE:
        return False


def remove_unnamed(files: Files, state: PublishedFeatures) -> None:
    """Remove replaced files, and those of killed runs. The caller holds the `features` lock."""
    named = set(state.replicas.values()).union(*(paths_of(files, table) for table in state.tables.values()))
    for path in set(files.find(FOLDER)) - named:
        files.remove(path)
    # Feast reads a whole folder of local copies, and another machine may have replaced some of them.
    for path in set(files.copies(FOLDER)) - named:
        files.forget_copy(path)


def copy_table(source: Files, target: Files, table: PublishedTable) -> None:
    """Copy a table's files. The caller holds the source's `features` lock, so that none is replaced."""
    for path in paths_of(source, table):
        target.upload(source.local(path), path)
