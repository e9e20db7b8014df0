"""Changes Feast's registry and online store from one published state to the next."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from feast import FeatureStore, FeatureView
from feast.protos.feast.types.Value_pb2 import FloatList, StringList, Value

from clickgate.config import Config
from clickgate.config.schema import Kind
from clickgate.feature_repo.access import online_store, open_store
from clickgate.feature_repo.definitions import entity_keys, feast_objects, feature_view, serialized
from clickgate.features.published import PublishedFeatures, PublishedTable
from clickgate.features.tables import online_rows
from clickgate.features.views import STAMP, View
from clickgate.storage.stores import Storage

_ROWS_AT_ONCE = 20_000
_OUR_VIEW = re.compile(r".*_(counts|recent|side)_[0-9a-f]{8}")
_WRITERS: dict[Kind, Callable[[Any], Value]] = {
    "numeric": lambda number: Value(double_val=number),
    "categorical": lambda text: Value(string_val=text),
    "multi": lambda texts: Value(string_list_val=StringList(val=texts)),
    "vector": lambda numbers: Value(float_list_val=FloatList(val=numbers)),
}


def write(
    storage: Storage,
    config: Config,
    wanted: Sequence[View],
    before: PublishedFeatures | None,
    after: PublishedFeatures,
) -> None:
    """Write what differs between `before` and `after`. Without `before`, empty the store and fill it."""
    store, online = open_store(storage, config), online_store(storage, config)
    filled = {view: feature_view(view) for view in wanted if after.tables[view.name].has_rows}
    names = {view.name for view in filled}
    retired = [v for v in store.list_feature_views() if _OUR_VIEW.fullmatch(v.name) and v.name not in names]
    if before is None:
        online.empty(filled.values())
    for table in retired:
        online.drop(table)
        store.delete_feature_view(table.name)
    store.apply(list(feast_objects(storage.files, filled, after)))
    for view, table in filled.items():
        earlier = before.tables.get(view.name, PublishedTable()) if before else PublishedTable()
        for change in online_rows.changes(storage.files, view, earlier, after.tables[view.name]):
            for rows in change.written.iter_slices(_ROWS_AT_ONCE):
                _write_rows(store, view, table, rows)
            for keys in change.deleted.iter_slices(_ROWS_AT_ONCE):
                online.delete(table, serialized(table, keys[view.join_key]))


def _write_rows(store: FeatureStore, view: View, table: FeatureView, rows: pl.DataFrame) -> None:
    """Write the rows through Feast's provider. `materialize` would also write what has not changed."""
    columns = [
        [Value() if cell is None else _WRITERS[field.kind](cell) for cell in rows[name].to_list()]
        for field, name in zip(view.fields, view.stored_names, strict=True)
    ]
    values = (dict(zip(view.stored_names, row, strict=True)) for row in zip(*columns, strict=True))
    entities = zip(entity_keys(table, rows[view.join_key]), values, rows[STAMP].to_list(), strict=True)
    store.provider.online_write_batch(store.config, table, [(*entity, None) for entity in entities], None)
