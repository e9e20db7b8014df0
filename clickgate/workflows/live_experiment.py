"""The canary against the champion on live traffic, and any version on the logged requests that explored."""

from clickgate.feature_repo.store import FeastStore
from clickgate.health.experiment import explored, result
from clickgate.health.experiment.explored import Estimate
from clickgate.health.experiment.result import Experiment
from clickgate.registry import versions
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


@workflow
def experiment(workspace: Workspace, *, margin: float = 0.02) -> Experiment:
    """Compare the click rates of the canary, or the last one, and the champion. It changes nothing.

    The two are level once the lift is known to lie within `margin` either way.

    >>> clickgate.promote("ads", "v2", canary=0.1).canary
    'v2'
    >>> clickgate.experiment("ads").canary
    'v2'
    """
    return result.latest(workspace.storage, workspace.config, margin)


@workflow
def estimate(workspace: Workspace, version: str) -> Estimate:
    """Estimate the click rate of a version's first candidates before it gets any traffic. It changes nothing.

    It goes by the requests that explored (`serving.explore`), and is what `experiment VERSION` shows.

    >>> estimate = clickgate.estimate("ads", "v2")
    >>> estimate.requests, estimate.click_rate  # No request has explored yet.
    (0, None)
    """
    storage, config = workspace.storage, workspace.config
    return explored.for_version(
        storage, config, FeastStore(storage, config), versions.get(storage.ledger, version)
    )
