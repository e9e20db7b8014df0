"""Starts and stops the parts of one worker of the service."""

import asyncio
import gc
import os
import sys
from pathlib import Path

from clickgate.config import Config
from clickgate.config.loading import override, read_config
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.runtime.importing import claim_process
from clickgate.serving import environment
from clickgate.serving.bento import pinned
from clickgate.serving.lineup import LedgerFollower
from clickgate.serving.lookup.features import FeatureLookup
from clickgate.serving.worker.feedback import FeedbackLog
from clickgate.serving.worker.housekeeping import Housekeeper
from clickgate.serving.worker.prediction_log import PredictionLog
from clickgate.serving.worker.scorer import Scorer
from clickgate.serving.worker.settings import LiveSettings
from clickgate.storage.stores import Storage


class Server:
    def __init__(
        self, storage: Storage, config: Config, smoke_tested: str | None = None, *, is_pinned: bool = False
    ) -> None:
        """A server under a smoke test serves that version, whatever the ledger says, and logs nothing."""
        self.storage, self.config = storage, config
        # Open the stores now: threads must not race to do it, and a wrong address should stop the start.
        _ = storage.ledger, storage.files
        # A smoke test must show that the online store can be read, so it uses no replica.
        reading = override(config, {"serving": {"preload_entries": 0}}) if smoke_tested else config
        self.features = FeatureLookup(storage, reading, FeastStore(storage, config, publishes=False))
        self.settings = LiveSettings(storage.root, config)
        self.follower = LedgerFollower(storage, self.features.prepare, self._follow)
        self.log = PredictionLog(storage)
        log = None if smoke_tested else self.log
        self.scorer = Scorer(storage.now, config, self.follower, self.features, log, self.settings)
        self.large_request = asyncio.Lock()
        self.feedback = FeedbackLog(storage, self.settings)
        if smoke_tested:
            self.follower.hold(smoke_tested, pinned.bento_model())
        self.follower.start()
        self._housekeeper = Housekeeper(storage, config.retention, is_pinned=is_pinned)

    def close(self) -> None:
        self.follower.close()
        self.log.close()
        self.features.close()
        self._housekeeper.close()

    def _follow(self) -> None:
        self.settings.follow()
        self.features.follow()


def start() -> Server:
    """Start the server of a BentoML worker, and tune the interpreter for it."""
    claim_process()
    if (carried := Path(__file__).resolve().parents[3] / pinned.FOLDER).is_dir():
        root = pinned.unpack(carried)
    elif environment.WORKSPACE in os.environ:
        root = Path(os.environ[environment.WORKSPACE]).resolve()
    else:
        raise InputError(f"This Bento follows a workspace: set {environment.WORKSPACE} to its folder.")
    config = read_config(root)
    storage = Storage.of(root, config)
    server = Server(storage, config, os.environ.get(environment.SMOKE_TESTED), is_pinned=carried.is_dir())
    # Spare the collector the imported modules: one pass over them stalls a request for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(20_000)  # by default it would run inside every large request, and find nothing
    # SQLite gives the interpreter up at every row. Under load its reader would wait 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    return server
