"""The last step of every workflow that changes the stored rows."""

from clickgate.compute import workers_for
from clickgate.feature_repo.store import FeastStore
from clickgate.labels.join import join
from clickgate.labels.summary import Joined
from clickgate.logs import partitions
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace
from clickgate.upkeep import reserve


def catch_up(workspace: Workspace, *, clicks_complete: bool = False) -> Joined | None:
    """Bring what is computed from the stored rows up to date, and say how any two streams stand."""
    reserve.keep(workspace)
    joined = join(workspace, complete=clicks_complete)
    for warning in joined.warnings if joined else ():
        say(f"Warning: {warning}")
    kinds = [partitions.LOG, *map(partitions.side_table, workspace.config.entities)]
    # Even with nothing new: a run that was killed after its commit left the feature store behind.
    if any(partitions.last(workspace, kind) or partitions.removed(workspace, kind) for kind in kinds):
        FeastStore(workspace, workers=workers_for(workspace)).publish()
    return joined
