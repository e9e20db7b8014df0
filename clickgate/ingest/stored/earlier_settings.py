"""Works out the settings that rows were read under, where the clickgate that stored them kept no record."""

from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.storage import extents
from clickgate.storage.stores import Storage

Settings = dict[str, Any]
"""By their keys in clickgate.yaml, such as `columns.label`."""
ANOTHER_COLUMN = "another column"
LINE_ID = r"^[0-9a-f]{16}-\d+$"
_SYNTHETIC_YEARS = range(2000, 2010)
"""The clock of a log without times leaves these only after 300 million rows."""


def shown_by_files(storage: Storage, config: Config, kind: str, now: Settings) -> Settings:
    """Those of `now` that the oldest and the newest delivered partition of `kind` contradict."""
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
