"""The canary against the champion, on live traffic."""

from clickgate.health.experiment import result
from clickgate.health.experiment.result import Experiment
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
