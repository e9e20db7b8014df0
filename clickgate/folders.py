"""Finds the five tool folders, in a checkout or inside an installed wheel."""

import sys
from pathlib import Path


def tool_root() -> Path:
    """The folder that holds `dags`, `components`, `feature_repo`, `serving` and `monitoring`."""
    package = Path(__file__).resolve().parent
    bundled = package / "_tools"
    return bundled if bundled.is_dir() else package.parent


def make_importable() -> None:
    """Let this process import the tool folders by their own names."""
    root = str(tool_root())
    if root not in sys.path:
        sys.path.insert(0, root)
