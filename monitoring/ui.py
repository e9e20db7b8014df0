"""The process behind `dashboard.ui_command`."""

import secrets
import sys

from evidently.ui.service.app import run_local

from clickgate.drift.state import load_state
from clickgate.monitoring import dashboard
from clickgate.monitoring.project import EvidentlyProject
from clickgate.storage.workspace import Workspace


def main() -> None:
    """Takes the workspace, the port and, inside a container, the address to listen on."""
    root, port, host = [*sys.argv[1:], "127.0.0.1"][:3]
    workspace = Workspace.open(root)
    EvidentlyProject(workspace).show_state(load_state(workspace))
    # Writing over HTTP takes the secret, and nobody is told it: reports arrive as files.
    run_local(host, int(port), str(dashboard.folder(workspace)), secrets.token_hex())


if __name__ == "__main__":
    main()
