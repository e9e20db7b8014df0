"""What a worker does first: find its workspace and start the right kind of server."""

import gc
import os
import sys
from pathlib import Path

from clickgate.errors import InputError
from clickgate.runtime.importing import claim_process
from clickgate.serving import environment
from clickgate.serving.bento import pinned
from clickgate.serving.worker.server import Server, Trial
from clickgate.storage.workspace import Workspace


def start() -> Server | Trial:
    claim_process()
    workspace = _workspace()
    trial = os.environ.get(environment.TRIAL)
    server = Trial(workspace, trial) if trial else Server(workspace)
    # Spare the collector the imported modules: one pass over them stalls a request for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(20_000)  # by default it would run inside every large request, and find nothing
    # SQLite gives the interpreter up at every row. Under load its reader would wait 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    return server


def _workspace() -> Workspace:
    if (carried := Path(__file__).resolve().parents[3] / pinned.FOLDER).is_dir():
        return pinned.unpack(carried)
    if environment.WORKSPACE not in os.environ:
        raise InputError(
            f"This Bento follows a ledger: set {environment.WORKSPACE} to the workspace's folder."
        )
    return Workspace.open(Path(os.environ[environment.WORKSPACE]))
