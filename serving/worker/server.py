"""One worker's parts, started and stopped together."""

from clickgate.feature_repo.store import FeastStore
from clickgate.serving import lineup
from clickgate.serving.lineup import Follower, Lineup, Served
from clickgate.serving.lookup.features import Features
from clickgate.serving.worker.feedback import FeedbackLog
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.serving.worker.scorer import Scorer
from clickgate.storage.workspace import Workspace


class Server:
    """Follows the workspace's ledger."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        # Open the stores now: threads must not race to do it, and a wrong address should stop the start.
        _ = workspace.ledger, workspace.files
        self.features = Features(workspace, FeastStore(workspace, catch_up=False))
        self.log = PredictionLog(workspace)
        self.scorer = Scorer(workspace, self.features, self.log)
        self.feedback: FeedbackLog | None = FeedbackLog(workspace)
        self.follower = Follower(workspace, self.features.prepare, self.features.follow)
        self.follower.start()

    @property
    def lineup(self) -> Lineup | None:
        return self.follower.lineup

    def close(self) -> None:
        self.follower.close()
        self.log.close()
        self.features.close()


class Trial:
    """Serves one version to the smoke test, whose rows bring their own features. It stores nothing."""

    def __init__(self, workspace: Workspace, version: str) -> None:
        self.workspace = workspace
        self.scorer = Scorer(workspace, None, None)
        self.feedback: FeedbackLog | None = None
        self.lineup: Lineup | None = Lineup(Served(version, "champion", lineup.load(workspace, version)))

    def close(self) -> None:
        """Nothing was started."""
