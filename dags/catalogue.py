"""Builds the DAGs of each workspace. Each DAG is declared by the module of its name."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context

from clickgate.dags.workspace import AirflowWorkspace

NAMES = (
    "ingest_logs",
    "train_model",
    "promote_model",
    "monitor_drift",
    "update_online",
    "rollback_model",
    "manage_batch",
    "tune_model",
    "erase_rows",
)
"""Each DAG's id, without its workspace's prefix."""


def build(roots: Sequence[Path]) -> dict[str, DAG]:
    """The DAGs by id. Airflow parses them anew for each task, which imports and builds only its own DAG."""
    workspaces, wanted = AirflowWorkspace.all(roots), get_parsing_context().dag_id
    for workspace in workspaces:
        workspace.mark_if_tasks_run_here()
    return {
        workspace.prefix + name: import_module(f"{__package__}.{name}").build(workspace)
        for workspace in workspaces
        for name in NAMES
        if wanted in (None, workspace.prefix + name)
    }
