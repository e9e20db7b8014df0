"""Every DAG of every workspace."""

from collections.abc import Sequence
from pathlib import Path

from airflow.sdk import DAG

from clickgate.dags import (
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
)


def build(roots: Sequence[Path]) -> dict[str, DAG]:
    dags = [module.build(workspace) for workspace in AirflowWorkspace.all(roots) for module in _MODULES]
    return {dag.dag_id: dag for dag in dags}
