"""What the stored rows say about a holdout: which keys are new, and which fields have never had a value."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import TIME, Field, Schema
from clickgate.evaluation.evidence import Holdout
from clickgate.ingest.stored.fields import scan_as
from clickgate.ingest.values.cells import column
from clickgate.storage import partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage


def holdout_of(
    storage: Storage,
    config: Config,
    stored: Sequence[Partition],
    schema: Schema,
    rows: pl.DataFrame,
    first: datetime,
) -> Holdout:
    """`rows` are joined, and begin at `first`. `stored` is the whole log."""
    read = schema.sources(dict(schema.fields))
    own = [field for field in schema.log_fields if field.name in read]
    empty = never_stored(storage, config, stored, schema, [f for f in own if _is_empty(rows[f.name])])
    undelivered: list[str] = []
    for name, entity in schema.entities.items():
        table = partitions.stored(storage.ledger, partitions.side_table(name))
        empty += never_stored(
            storage, config, table, schema, [f for f in entity.fields if _is_empty(rows[f.name])]
        )
        undelivered += () if table else (field.name for field in entity.fields)
    return Holdout(
        rows=rows,
        schema=schema,
        new_users=_unseen(storage, config, stored, schema, rows, schema.columns.user, first),
        new_items=_unseen(storage, config, stored, schema, rows, schema.columns.item, first),
        never_stored=tuple(empty),
        undelivered=tuple(undelivered),
    )


def never_stored(
    storage: Storage, config: Config, stored: Sequence[Partition], schema: Schema, fields: Sequence[Field]
) -> list[str]:
    """The fields that have no value in any of these partitions. The newest are read first."""
    empty = list(fields)
    for partition in reversed(stored):
        if not empty:
            break
        earlier = scan_as(storage, config, [partition], schema, empty).collect()
        empty = [field for field in empty if _is_empty(earlier.get_column(field.name))]
    return [field.name for field in empty]


def _is_empty(cells: pl.Series) -> bool:
    filled = cells.list.len() > 0 if isinstance(cells.dtype, pl.List) else cells.is_not_null()
    return not filled.any()


def _unseen(
    storage: Storage,
    config: Config,
    stored: Sequence[Partition],
    schema: Schema,
    rows: pl.DataFrame,
    key: str | None,
    before: datetime,
) -> NDArray[np.bool_] | None:
    """Which of `rows` have a `key` that the log does not hold before them."""
    if key is None:
        return None
    keys = rows[key].cast(pl.String)
    unseen = keys.drop_nulls().unique().to_frame()
    for partition in (partition for partition in stored if partition.first_time < before):
        earlier = scan_as(storage, config, [partition], schema, [Field(key, "categorical")])
        seen = earlier.filter(pl.col(TIME) < before).select(column(key)).collect()
        unseen = unseen.join(seen, on=column(key), how="anti")
    return keys.is_in(unseen[key].implode()).fill_null(False).to_numpy()
