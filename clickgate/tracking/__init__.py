"""A copy of trainings and trials in MLflow. The ledger stays the authority, so a fault here stops nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace

if TYPE_CHECKING:
    from clickgate.tracking.mlflow_server import MlflowServer
    from clickgate.workbench.search_trial import Searched
    from clickgate.workbench.trials import Trial


class Tracker:
    """Without `tracking.mlflow` it does nothing. After one failure it gives up, so nothing waits twice."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._is_on = workspace, workspace.config.tracking.mlflow is not None

    def catch_up(self) -> None:
        """Log the versions and verdicts that MLflow lacks, and point its aliases at what is served."""
        self._send(lambda server: server.follow_ledger())

    def tried(self, trial: "Trial") -> "Trial":
        self._send(lambda server: server.log_trial(trial))
        return trial

    def searched(self, trial: "Searched") -> None:
        self._send(lambda server: server.log_searched(trial))

    def _send(self, action: Callable[["MlflowServer"], None]) -> None:
        if not self._is_on:
            return
        try:
            from clickgate.tracking.mlflow_server import connected

            with connected(self._workspace) as server:
                action(server)
        except ModuleNotFoundError as error:
            self._is_on = False
            # The server chooses the artifact store, and with it the client that uploads need.
            remedy = "the extra `clickgate[mlflow]`" if error.name == "mlflow" else "it"
            say(f"Warning: tracking.mlflow needs the package {error.name}. Install {remedy}.")
        except Exception as error:
            self._is_on = False
            # Its message may hold the address, and with it a password.
            cause = getattr(error, "error_code", type(error).__name__)
            say(
                f"Warning: MLflow did not take this ({cause}). Versions and aliases are sent again next time."
            )
