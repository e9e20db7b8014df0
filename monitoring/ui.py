"""The process behind `dashboard.ui_command`."""

import secrets
import sys

from evidently.ui.service.app import run_local

from clickgate.workspace import Workspace
from monitoring import dashboard, project, state


def main() -> None:
    root, port = sys.argv[1:]
    workspace = Workspace.open(root)
    project.lay_out(workspace, state.load(workspace))
    # Writing over HTTP takes the secret, and nobody is told it: reports arrive as files.
    run_local("127.0.0.1", int(port), str(dashboard.folder(workspace)), secrets.token_hex())
