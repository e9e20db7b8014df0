"""A copy of trainings and trials in MLflow. The ledger stays the authority, so a fault here stops nothing."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from clickgate.config import Config
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    from clickgate.integrations.mlflow.server import MlflowServer
    from clickgate.training.search.search_trial import SearchTrial
    from clickgate.training.search.trials import Trial

logger = logging.getLogger(__name__)


class Tracker:
    """Sends to MLflow, if `tracking.mlflow` is set. After one failure it gives up, so nothing waits twice."""

    def __init__(self, storage: Storage, config: Config) -> None:
        self._storage, self._config, self._is_on = storage, config, config.tracking.mlflow is not None

    def copy_changes(self) -> None:
        """Log the versions and verdicts that MLflow lacks, and point its aliases at what is served."""
        self._send(lambda server: server.follow_ledger())

    def tried(self, trial: "Trial") -> "Trial":
        self._send(lambda server: server.log_trial(trial))
        return trial

    def searched(self, trial: "SearchTrial") -> None:
        self._send(lambda server: server.log_searched(trial))

    def _send(self, action: Callable[["MlflowServer"], None]) -> None:
        if not self._is_on:
            return
        try:
            from clickgate.integrations.mlflow.server import connected

            with connected(self._storage, self._config) as server:
                action(server)
        except ModuleNotFoundError as error:
            self._is_on = False
            # The server chooses the artifact store, and with it the client that uploads need.
            remedy = "the extra `clickgate[mlflow]`" if error.name == "mlflow" else "it"
            logger.warning(f"Warning: tracking.mlflow needs the package {error.name}. Install {remedy}.")
        except Exception as error:
            self._is_on = False
            # Its message may hold the address, and with it a password.
            cause = getattr(error, "error_code", type(error).__name__)
            logger.warning(
                f"Warning: MLflow did not take this ({cause}). Versions and aliases are sent again next time."
            )
