"""Finds the five tool folders, in a checkout or inside an installed wheel."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from clickgate.importing import large_imports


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


def tool(module: str) -> ModuleType:
    """Import a tool folder's module from code that runs outside clickgate: a component, or a DAG file."""
    make_importable()
    with large_imports():
        return import_module(module)
