"""Lists a Delta table's live files from its log, since its folder also holds files of deleted rows."""

import json
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import fsspec
import polars as pl

from clickgate.errors import InputError

LOG = "/_delta_log/"
_POINTER = "_last_checkpoint"
_PARTITION = "partition."


@dataclass(frozen=True)
class DeltaTable:
    """The latest version of a table."""

    address: str
    version: int
    files: Mapping[str, dict[str, str | None]] = field(compare=False, repr=False)
    """Its Parquet files, relative to its folder, each with the values of the columns that partition it."""


def read(system: fsspec.AbstractFileSystem, root: str, address: str, listed: Collection[str]) -> DeltaTable:
    """The table in the folder `root`, under which the paths `listed` lie.

    deltalake reads a local copy of the log. Its own client would need its own endpoint and credentials.
    """
    try:
        import deltalake
    except ImportError:
        raise InputError("it belongs to a Delta table; install the extra `clickgate[delta]`") from None
    with tempfile.TemporaryDirectory(prefix="clickgate-delta-") as folder:
        try:
            _copy_log(system, root + LOG, listed, Path(folder + LOG))
            table = deltalake.DeltaTable(folder)
            actions = pl.DataFrame(table.get_add_actions(flatten=True))
            is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        except (deltalake.exceptions.DeltaError, ValueError, KeyError) as error:
            cause = str(error).splitlines()[0].replace(folder, address)
            raise InputError(
                f"its Delta table's log is damaged ({cause}); export the table as Parquet"
            ) from None
        try:
            may_mask = "deletionVectors" in (table.protocol().reader_features or ())
            is_masked = may_mask and any(batch.num_rows for batch in table.deletion_vectors())
        # The vectors' files were not copied, and pyarrow passes that error on as one of its own.
        except Exception:
            is_masked = True
    if is_masked:
        raise InputError("its Delta table has deletion vectors; run REORG TABLE ... APPLY (PURGE) first")
    paths = actions["path"].to_list() if actions.height else []
    if is_mapped or any("://" in path for path in paths):
        raise InputError("its Delta table maps columns or is a shallow clone; export the table as Parquet")
    columns = {
        c.name.removeprefix(_PARTITION): c.cast(pl.String) for c in actions if c.name.startswith(_PARTITION)
    }
    files = {unquote(path): {name: c[row] for name, c in columns.items()} for row, path in enumerate(paths)}
    return DeltaTable(address, table.version(), files)


def _copy_log(system: fsspec.AbstractFileSystem, log: str, listed: Collection[str], target: Path) -> None:
    """Copy the table's log from its last checkpoint on. What came before that is not needed."""
    first = json.loads(system.cat_file(log + _POINTER))["version"] if log + _POINTER in listed else 0
    names = (path.removeprefix(log) for path in listed if path.startswith(log))
    wanted = [n for n in names if n.startswith("_sidecars/") or (n[:20].isdecimal() and int(n[:20]) >= first)]
    for name, content in zip(
        wanted, system.cat_ranges([log + n for n in wanted], None, None, on_error="raise"), strict=True
    ):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content)
