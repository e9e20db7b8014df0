"""The last step of every workflow that changes the stored rows."""

from clickgate.feature_repo.store import FeastStore
from clickgate.logs import partitions
from clickgate.storage.workspace import Workspace
from clickgate.upkeep import reserve


def catch_up(workspace: Workspace) -> None:
    """Bring what is computed from the stored rows up to date."""
    reserve.keep(workspace)
    kinds = [partitions.LOG, *map(partitions.side_table, workspace.config.entities)]
    # Even with nothing new: a run that was killed after its commit left the feature store behind.
    if any(partitions.last(workspace, kind) or partitions.removed(workspace, kind) for kind in kinds):
        FeastStore(workspace).publish()
