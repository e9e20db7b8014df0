"""Adds clickgate to an Airflow: its DAGs, and its pages in the UI."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from clickgate.errors import InputError
from clickgate.folders import tool_root

WORKSPACES_VARIABLE = "CLICKGATE_WORKSPACES"
_PACKAGE = "clickgate_dags"


def airflow_dags(*workspaces: str | Path) -> dict[str, Any]:
    """The DAGs of each workspace, by id, for `globals().update(...)` in a DAG file.

    Without arguments the workspaces are those in `CLICKGATE_WORKSPACES`, separated as in `PATH`.
    With several, each DAG's id starts with its workspace's `name`.
    """
    return dict(_module("catalogue").build(_roots(workspaces)))


def airflow_plugin(*workspaces: str | Path) -> type:
    """An Airflow plugin that puts each workspace's dashboards and reports in the navigation."""
    plugin: type = _module("plugin").build(_roots(workspaces))
    return plugin


def _roots(workspaces: tuple[str | Path, ...]) -> list[Path]:
    named = workspaces or tuple(filter(None, os.environ.get(WORKSPACES_VARIABLE, "").split(os.pathsep)))
    if not named:
        raise InputError(f"Name a workspace's folder, as an argument or in {WORKSPACES_VARIABLE}.")
    return [Path(root).resolve() for root in named]


def _module(name: str) -> ModuleType:
    """A team's Airflow often has a package called `dags` already, so ours goes by another name there."""
    if _PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(_PACKAGE, tool_root() / "dags" / "__init__.py")
        if spec is None:
            raise ImportError("clickgate's dags folder is missing from this install")
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{name}")
