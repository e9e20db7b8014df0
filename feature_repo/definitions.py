"""Feast entities and feature views, derived from the configuration."""

from collections.abc import Iterable
from datetime import timedelta

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_format import ParquetFormat
from feast.types import Array, FeastType, Float64, String

from clickgate.features.views import STAMP, Published, View
from clickgate.workspace import Workspace

_TYPES: dict[str, FeastType] = {"numeric": Float64, "categorical": String, "multi": Array(String)}


def feast_objects(
    workspace: Workspace, wanted: Iterable[View], state: Published
) -> list[Entity | FeatureView]:
    """What `feast apply` takes, for those of `wanted` that have rows."""
    entities: dict[str, Entity] = {}
    feature_views = []
    for view in wanted:
        table = state.tables.get(view.name)
        if table is None or table.path is None:
            continue
        entity = entities.setdefault(
            view.entity, Entity(name=view.entity, join_keys=[view.join_key], value_type=ValueType.STRING)
        )
        source = FileSource(
            name=f"{view.name}_source",
            path=str(workspace.files.local(table.path)),
            file_format=ParquetFormat(),
            timestamp_field=STAMP,
        )
        features = [
            Field(name=name, dtype=_TYPES[field.kind])
            for field, name in zip(view.fields, view.stored_names, strict=True)
        ]
        feature_views.append(
            FeatureView(
                name=view.name,
                entities=[entity],
                schema=[Field(name=view.join_key, dtype=String), *features],
                source=source,
                ttl=view.ttl or timedelta(0),  # to Feast, zero means for ever
            )
        )
    return [*entities.values(), *feature_views]
