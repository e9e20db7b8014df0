"""Undo the last change to live traffic.

Withdraws the canary or, without one, restores the previous champion. The service follows without a restart.
Automatic promotion stays paused until `clickgate unfreeze`.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import promoting


def build(workspace: AirflowWorkspace) -> DAG:
    form = {"reason": Param(None, type=["null", "string"], title="Reason", description="For the ledger.")}
    with workspace.dag("rollback_model", __doc__, schedule=None, params=form) as dag:

        @task(retries=0)  # a retry after a lost reply would go back a second version
        def rollback() -> dict[str, Any]:
            context = get_current_context()
            actor = context["dag_run"].triggering_user_name or "airflow"
            serving = workspace.run(promoting.rollback, reason=context["params"]["reason"] or "", actor=actor)
            return serving.model_dump(mode="json")

        rollback()
    return dag
