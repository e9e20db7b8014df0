"""The last step of every workflow that changes the stored rows."""

import logging

from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.ray import workers_for
from clickgate.labels.join import join
from clickgate.labels.summary import Joined
from clickgate.storage import partitions
from clickgate.workflows.upkeep import reserve
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)


def refresh_labels_and_features(workspace: Workspace, *, clicks_complete: bool = False) -> Joined | None:
    """Bring what is computed from the stored rows up to date, and say how any two streams stand."""
    reserve.keep(workspace)
    joined = join(workspace.storage, workspace.config, complete=clicks_complete)
    for warning in joined.warnings if joined else ():
        logger.warning(f"Warning: {warning}")
    kinds = [partitions.LOG, *map(partitions.side_table, workspace.config.entities)]
    # Even with nothing new: a run that was killed after its commit left the feature store behind.
    if any(
        partitions.last(workspace.ledger, kind) or partitions.removed(workspace.ledger, kind)
        for kind in kinds
    ):
        FeastStore(
            workspace.storage,
            workspace.config,
            workers=workers_for(workspace.storage, workspace.config.compute),
        ).publish()
    return joined
