"""Finds the five tool folders by name, in a checkout or inside an installed wheel."""

from importlib import import_module
from pathlib import Path

CORE = Path(__file__).resolve().parents[1]
TOOL_FOLDERS = ("components", "dags", "feature_repo", "monitoring", "serving")


def folder_of(package: str) -> Path:
    """Where `clickgate.PACKAGE` lies."""
    return Path(import_module(f"clickgate.{package}").__path__[0]).resolve()
