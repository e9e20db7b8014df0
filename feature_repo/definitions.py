"""Feast entities and feature views, derived from the configuration."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_format import ParquetFormat
from feast.types import Array, FeastType, Float64, String

from clickgate.features.views import STAMP, Published, View, published
from clickgate.registry.versions import views_in_use
from clickgate.storage.workspace import Workspace

_TYPES: dict[str, FeastType] = {"numeric": Float64, "categorical": String, "multi": Array(String)}


def objects_of(root: Path) -> list[Entity | FeatureView]:
    """What `feast apply` takes, for the workspace in `root`. Its state/feast/definitions.py calls this."""
    workspace = Workspace.open(root)
    return feast_objects(workspace, views_in_use(workspace), published(workspace))


def feast_objects(
    workspace: Workspace, wanted: Iterable[View], state: Published
) -> list[Entity | FeatureView]:
    """The entities and views of those of `wanted` that have rows."""
    paths = {view: table.path for view in wanted if (table := state.tables.get(view.name))}
    return objects_over({view: workspace.files.local(path) for view, path in paths.items() if path})


def objects_over(sources: Mapping[View, Path]) -> list[Entity | FeatureView]:
    """The same, with each view reading the given Parquet file."""
    entities: dict[str, Entity] = {}
    feature_views = []
    for view, path in sources.items():
        entity = entities.setdefault(
            view.entity, Entity(name=view.entity, join_keys=[view.join_key], value_type=ValueType.STRING)
        )
        source = FileSource(
            name=f"{view.name}_source",
            path=str(path),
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
