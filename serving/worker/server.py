"""One worker's parts, started and stopped together."""

import asyncio
import gc
import os
import sys
from functools import partial
from pathlib import Path

from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.runtime.importing import claim_process
from clickgate.serving import environment
from clickgate.serving.bento import pinned
from clickgate.serving.lineup import LedgerFollower
from clickgate.serving.lookup.features import FeatureLookup
from clickgate.serving.lookup.preloading import Preloader
from clickgate.serving.worker.feedback import FeedbackLog
from clickgate.serving.worker.housekeeping import Housekeeper
from clickgate.serving.worker.kept_columns import KeptColumns
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.serving.worker.scorer import Scorer
from clickgate.storage.workspace import Workspace


class Server:
    def __init__(
        self, workspace: Workspace, smoke_tested: str | None = None, *, is_pinned: bool = False
    ) -> None:
        """A server under a smoke test serves that version, whatever the ledger says, and logs nothing."""
        self.workspace = workspace
        # Open the stores now: threads must not race to do it, and a wrong address should stop the start.
        _ = workspace.ledger, workspace.files
        store = partial(FeastStore, workspace, catch_up=False)
        # A trial is over, and a replay has published again, before reading ahead would pay.
        is_brief = smoke_tested or workspace.config.clock == "simulated"
        self.features = FeatureLookup(workspace, store(), None if is_brief else Preloader(workspace, store()))
        self.kept = KeptColumns(workspace)
        self.follower = LedgerFollower(workspace, self.features.prepare, self._follow)
        self.log = PredictionLog(workspace)
        log = None if smoke_tested else self.log
        self.scorer = Scorer(workspace, self.follower, self.features, log, self.kept)
        self.large_request = asyncio.Lock()
        self.feedback = FeedbackLog(workspace)
        if smoke_tested:
            self.follower.hold(smoke_tested, pinned.bento_model())
        self.follower.start()
        self._housekeeper = Housekeeper(workspace, is_pinned=is_pinned)

    def close(self) -> None:
        self.follower.close()
        self.log.close()
        self.features.close()
        self._housekeeper.close()

    def _follow(self) -> None:
        self.kept.follow()
        self.features.follow()


def start() -> Server:
    """Start the server of a BentoML worker, and tune the interpreter for it."""
    claim_process()
    if (carried := Path(__file__).resolve().parents[3] / pinned.FOLDER).is_dir():
        workspace = pinned.unpack(carried)
    elif environment.WORKSPACE in os.environ:
        workspace = Workspace.open(os.environ[environment.WORKSPACE])
    else:
        raise InputError(f"This Bento follows a workspace: set {environment.WORKSPACE} to its folder.")
    server = Server(workspace, os.environ.get(environment.SMOKE_TESTED), is_pinned=carried.is_dir())
    # Spare the collector the imported modules: one pass over them stalls a request for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(20_000)  # by default it would run inside every large request, and find nothing
    # SQLite gives the interpreter up at every row. Under load its reader would wait 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    return server
