"""Adds clickgate to an Airflow: its DAGs, and its pages in the UI."""

import os
from pathlib import Path
from typing import Any

from clickgate.config.loading import WORKSPACES_VARIABLE
from clickgate.errors import InputError


def airflow_dags(*workspaces: str | Path) -> dict[str, Any]:
    """The DAGs of each workspace, by id, for `globals().update(...)` in a DAG file.

    Without arguments the workspaces are those in `CLICKGATE_WORKSPACES`, separated as in `PATH`.
    With several, each DAG's id starts with its workspace's `name`.

    >>> "train_model" in clickgate.airflow_dags("ads")
    True
    """
    from clickgate.dags import catalogue

    return catalogue.build(_roots(workspaces))


def airflow_plugin(*workspaces: str | Path) -> type:
    """An Airflow plugin that puts each workspace's dashboards and reports in the navigation.

    >>> clickgate.airflow_plugin("ads").name
    'clickgate'
    """
    from clickgate.dags import plugin

    return plugin.build(_roots(workspaces))


def _roots(workspaces: tuple[str | Path, ...]) -> list[Path]:
    named = workspaces or tuple(filter(None, os.environ.get(WORKSPACES_VARIABLE, "").split(os.pathsep)))
    if not named:
        raise InputError(f"Name a workspace's folder, as an argument or in {WORKSPACES_VARIABLE}.")
    return [Path(root).resolve() for root in named]
