"""The canary against the champion, on live traffic."""

from clickgate.live_experiment import result
from clickgate.live_experiment.result import Experiment
from clickgate.storage.workspace import Workspace
from clickgate.workflows.calling import workflow


@workflow
def experiment(workspace: Workspace, *, margin: float = 0.02) -> Experiment:
    """Compare the click rates of the canary, or the last one, and the champion. It changes nothing.

    The two are level once the lift is known to lie within `margin` either way.
    """
    return result.latest(workspace, margin)
