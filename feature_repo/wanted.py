"""Which views the store must hold."""

from clickgate.config.schema import Schema
from clickgate.features.views import View, views
from clickgate.registry import versions
from clickgate.workspace import Workspace


def wanted_views(workspace: Workspace, *also: Schema) -> dict[View, Schema]:
    """The views of today's configuration and of every version that is still kept."""
    kept = (version.manifest.log_schema for version in versions.every(workspace) if not version.cleared)
    schemas = [*kept, *also, workspace.config.log_schema]
    return {view: schema for schema in schemas for view in views(schema)}
