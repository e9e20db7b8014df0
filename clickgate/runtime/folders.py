"""Finds the five tool folders by name, in a checkout or inside an installed wheel."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from clickgate.runtime.importing import large_imports

CORE = Path(__file__).resolve().parents[1]
TOOL_FOLDERS = ("components", "dags", "feature_repo", "monitoring", "serving")


def folder_of(package: str) -> Path:
    """Where `clickgate.PACKAGE` lies."""
    return Path(import_module(f"clickgate.{package}").__path__[0]).resolve()


def tool(module: str) -> ModuleType:
    """Import `clickgate.MODULE`. Pipelines that users have compiled to YAML call this, so it must stay."""
    with large_imports():
        return import_module(f"clickgate.{module}")
