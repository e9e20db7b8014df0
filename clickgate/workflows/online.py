"""The FTRL learner: advance it over new partitions, and put a frozen copy of it through the gate."""

from clickgate.errors import NothingToDoError
from clickgate.feature_repo.store import FeastStore
from clickgate.training.ftrl.progressive import LearnerUpdate
from clickgate.workflows import judging
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


@workflow
def update(workspace: Workspace, *, restart: bool = False) -> LearnerUpdate:
    """Learn the partitions that are new or have been corrected. `restart` forgets everything first.

    >>> clickgate.update("ads").total_rows
    20000
    """
    from clickgate.training.ftrl import learner

    warnings: list[str] = []
    features = FeastStore(workspace.storage, workspace.config, warn=warnings.append)
    done = learner.update(workspace.storage, workspace.config, features, restart=restart)
    return done.model_copy(update={"warnings": tuple(warnings)})


@workflow
def snapshot(workspace: Workspace) -> judging.JudgedVersion:
    """Register the newest copy of the learner that has not seen the holdout, and judge it there.

    >>> clickgate.snapshot("ads").version
    'v3'
    """
    from clickgate.training.ftrl import learner
    from clickgate.workflows.snapshots import register_snapshot

    online = learner.current(workspace.ledger)
    if online and learner.has_learned_removed_rows(workspace.ledger, online):
        update(workspace)
    version = register_snapshot(workspace, FeastStore(workspace.storage, workspace.config))
    if version is None:
        raise NothingToDoError(
            "No snapshot has later partitions to be judged on. Ingest more and run `clickgate update`, "
            "or use `clickgate train --model fm-ftrl`."
        )
    return judging.judge(workspace, version.name)
