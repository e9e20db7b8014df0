"""The last step of every workflow that changes the stored rows."""

from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.ray import workers_for
from clickgate.labels.join import join
from clickgate.labels.summary import JoinResult
from clickgate.storage import partitions
from clickgate.workflows.upkeep import reserve
from clickgate.workflows.workspace import Workspace


def refresh_labels_and_features(workspace: Workspace, *, clicks_complete: bool = False) -> JoinResult | None:
    """Join clicks and publish features. The `warnings` of what it returns belong in the caller's result."""
    storage, config, ledger = workspace.storage, workspace.config, workspace.ledger
    reserve.keep(workspace)
    joined = join(storage, config, complete=clicks_complete)
    kinds = [partitions.LOG, *map(partitions.side_table, config.entities)]
    # Publish even if nothing is new: a run that was killed after its commit left the feature store behind.
    if any(partitions.last(ledger, kind) or partitions.removed(ledger, kind) for kind in kinds):
        FeastStore(storage, config, workers=workers_for(storage, config.compute)).publish()
    return joined
