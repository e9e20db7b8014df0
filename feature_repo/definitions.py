"""Feast entities and feature views, derived from the configuration."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_format import ParquetFormat
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import Array, FeastType, Float32, Float64, String

from clickgate.config.loading import read_config
from clickgate.features.published import PublishedFeatures, published
from clickgate.features.tables import contents, upgrades
from clickgate.features.views import STAMP, View
from clickgate.registry.versions import views_in_use
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage

_TYPES: dict[str, FeastType] = {
    "numeric": Float64,
    "categorical": String,
    "multi": Array(String),
    "vector": Array(Float32),
}


def objects_of(root: Path) -> list[Entity | FeatureView]:
    """Return the objects that `feast apply` takes. The workspace's state/feast/definitions.py calls it."""
    config = read_config(root)
    storage = Storage.of(root, config)
    return feast_objects(storage.files, views_in_use(storage.ledger, config), published(storage.ledger))


def feast_objects(
    files: Files, wanted: Iterable[View], state: PublishedFeatures
) -> list[Entity | FeatureView]:
    """Return Feast's entities and views for the `wanted` views that have rows in their tables."""
    sources = {}
    for view in wanted:
        if (table := state.tables.get(view.name)) and table.has_rows:
            fetched = [files.local(p.path) for p in contents.load(files, table).rows]
            sources[view] = fetched[0] if upgrades.single_file(table.path) else fetched[0].parent
    return objects_over(sources)


def objects_over(sources: Mapping[View, Path]) -> list[Entity | FeatureView]:
    """Return Feast's entities and views, with each view reading the given Parquet file or folder."""
    entities = {view.entity: _entity(view) for view in sources}
    return [*entities.values(), *(feature_view(view, path) for view, path in sources.items())]


def feature_view(view: View, source: Path = Path()) -> FeatureView:
    """Return Feast's form of the view. Reading and writing the online store needs no `source`."""
    features = [
        Field(name=name, dtype=_TYPES[field.kind])
        for field, name in zip(view.fields, view.stored_names, strict=True)
    ]
    return FeatureView(
        name=view.name,
        entities=[_entity(view)],
        schema=[Field(name=view.join_key, dtype=String), *features],
        source=FileSource(
            name=f"{view.name}_source", path=str(source), file_format=ParquetFormat(), timestamp_field=STAMP
        ),
        ttl=view.ttl or timedelta(0),  # to Feast, zero means for ever
    )


def entity_keys(view: FeatureView, keys: Iterable[str]) -> list[EntityKey]:
    names = view.join_keys
    return [EntityKey(join_keys=names, entity_values=[Value(string_val=key)]) for key in keys]


def serialized(view: FeatureView, keys: Iterable[str]) -> list[bytes]:
    """Return the keys as the bytes under which Feast's online stores keep them."""
    return list(map(serialize_entity_key, entity_keys(view, keys)))


def _entity(view: View) -> Entity:
    return Entity(name=view.entity, join_keys=[view.join_key], value_type=ValueType.STRING)
