"""Works out what release 8b68a37 did not record about its batches: settings, first lines and overlaps."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.config.source import Source
from clickgate.storage import batches, extents, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

Settings = dict[str, Any]
"""Settings by their keys in clickgate.yaml, such as `columns.label`."""
ANOTHER_COLUMN = "another column"
"""Stands for the name of a column, where all that is known is that it was not today's."""
LINE_ID = r"^[0-9a-f]{16}-\d+$"
"""The id that a row gets if its log has none: its batch and its line."""
_SYNTHETIC_YEARS = range(2000, 2010)
"""The clock of a log without times leaves these only after 300 million rows."""


def settings_shown_by_files(storage: Storage, config: Config, kind: str, now: Settings) -> Settings:
    """The settings in `now` that the oldest and the newest delivered partition of `kind` contradict."""
    paths = extents.first_and_last_from_files(storage.ledger, kind)
    found: Settings = {}
    for path in paths:
        try:
            rows = pl.read_parquet(storage.files.read(path)) if path else None
        except (FileNotFoundError, pl.exceptions.PolarsError):
            continue  # It shows nothing, and delivering it again must stay possible.
        if rows is not None:
            found |= _from_columns(rows, config, now)
            if kind == "log" and path == paths[-1]:
                found |= _from_values(rows, config)
    return found


def _from_columns(rows: pl.DataFrame, config: Config, now: Settings) -> Settings:
    """A column that had a role was not stored under its own name, unless it is a field too. A key was."""
    fields = {field.name for field in config.log_schema.row_fields}
    roles = [key for key in now if key.endswith((".label", ".time", ".id", ".weight", ".impressions"))]
    wrong = [key for key in roles if now[key] in rows.columns and now[key] not in fields]
    wrong += [key for key in now if key.endswith(".key") and str(now[key]) not in rows.columns]
    return dict.fromkeys(wrong, ANOTHER_COLUMN)


def _from_values(rows: pl.DataFrame, config: Config) -> Settings:
    columns, found = config.columns, dict[str, Any]()
    if rows[ID].str.contains(LINE_ID).all() != (columns.id is None):
        found["columns.id"] = None if columns.id else ANOTHER_COLUMN
    if columns.time is None and not rows[TIME].dt.year().is_in(_SYNTHETIC_YEARS).all():
        found["columns.time"] = ANOTHER_COLUMN
    if config.task == "binary" and not rows[LABEL].is_in([0.0, 1.0]).all():
        return found | {"task": "regression"}
    if columns.weight is None and config.task == "binary":
        clicks, others = (rows.filter(pl.col(LABEL) == label)[WEIGHT].unique() for label in (1, 0))
        if len(others) > 1 or not (clicks == 1).all():
            found["columns.weight"] = ANOTHER_COLUMN
        elif len(others) and others[0] and abs(others[0] * config.clicks.negative_rate - 1) > 1e-5:
            found["clicks.negative_rate"] = float(f"{1 / others[0]:.6g}")
    return found


def moved_addresses(storage: Storage, source: Source, batch: Batch) -> list[str]:
    """Where the file would lie today, for a batch that has only the address from before a possible move."""
    folder = f"/{source.folder}/"
    if batch.head is not None or folder not in batch.source:
        return []
    return [str(Path(f"{storage.root}{folder}{batch.source.rsplit(folder, 1)[1]}"))]


def batches_known_by_address(ledger: Ledger, place: str, address: str, limit: int) -> list[Batch]:
    """The log's batches that may be this file's, among those whose first lines are not on record."""
    ending = posixpath.basename(place) if place == address else place
    return batches.without_head(
        ledger, f"/{ending}", limit, kind=partitions.LOG, status=("stored", "removed")
    )


def may_overlap(ledger: Ledger, config: Config, other: Batch, batch: Batch, own: Sequence[Partition]) -> bool:
    """Whether `other`, which has no record of its overlaps, may have had rows dropped that `batch` holds."""
    theirs, window = partitions.of_batch(ledger, other.id), config.source.duplicate_window
    gaps = (max(a.first_time - b.last_time, b.first_time - a.last_time) for a in own for b in theirs)
    is_near = not other.rows or any(gap <= window for gap in gaps)
    return bool(config.columns.id) and other.created >= batch.created and is_near
