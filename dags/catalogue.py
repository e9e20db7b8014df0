"""Every DAG of every workspace."""

from collections.abc import Sequence
from pathlib import Path

from airflow.sdk import DAG

from clickgate.dags import (
    erase_rows,
    ingest_logs,
    manage_batch,
    monitor_drift,
    promote_model,
    rollback_model,
    train_model,
    tune_model,
    update_online,
)
from clickgate.dags.workspace import AirflowWorkspace

_MODULES = (
    ingest_logs,
    train_model,
    promote_model,
    monitor_drift,
    update_online,
    rollback_model,
    manage_batch,
    tune_model,
    erase_rows,
)
NAMES = tuple(module.__name__.rpartition(".")[2] for module in _MODULES)
"""Each DAG's id, without its workspace's prefix."""


def build(roots: Sequence[Path]) -> dict[str, DAG]:
    workspaces = AirflowWorkspace.all(roots)
    for workspace in workspaces:
        workspace.mark_if_tasks_run_here()
    dags = [module.build(workspace) for workspace in workspaces for module in _MODULES]
    return {dag.dag_id: dag for dag in dags}
