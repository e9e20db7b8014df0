"""Settings that keep a real training run short."""

import yaml

from clickgate.config.loading import CONFIG_FILE, override
from clickgate.workflows.workspace import Workspace

QUICK = {"training": {"hidden": [64, 64], "epochs": 8}, "pruning": {"epochs": 3}}


def reconfigured(workspace, **changes):
    config = override(workspace.config, changes)
    (workspace.root / CONFIG_FILE).write_text(
        yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True))
    )
    return Workspace.open(workspace.root)
