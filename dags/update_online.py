"""Advance the FTRL learner over each new partition.

Follows `ingest_logs` where `model` is `fm-ftrl` or `schedules.update_online` is set. A frozen snapshot of
the learner is then gated on later partitions. Where FTRL is the production family, a snapshot that passes
promotes itself, unless a rollback or `freeze` has paused that.
"""

from typing import Any

from airflow.sdk import DAG, Param, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.forms import submitted
from clickgate.dags.reporting import VerdictOperator, verdict_result
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import online, promoting, status


def build(workspace: AirflowWorkspace) -> DAG:
    production = workspace.config.serves_online_family
    form = {"gate": Param(production, type="boolean", title="Gate a snapshot afterwards")}
    schedule = [workspace.asset("partitions")] if workspace.config.learns_online else None
    with workspace.dag("update_online", __doc__, schedule=schedule, params=form) as dag:

        @task
        def update() -> Any:
            return workspace.run(online.update).model_dump(mode="json")

        def gate_snapshot() -> dict[str, Any]:
            if not submitted()["gate"]:
                raise AirflowSkipException("No snapshot was asked for.")
            if (found := workspace.run(status.status).following) and found.is_running and found.update:
                raise AirflowSkipException("`follow` serves a fresher model than any snapshot would be.")
            return verdict_result(workspace, workspace.run(online.snapshot))

        @task(outlets=[workspace.asset("champion")])
        def promote(gated: Any) -> Any:
            workspace.run(promoting.offer, gated["version"])
            serving = workspace.run(promoting.promote, gated["version"], automatic=True, actor="airflow")
            return serving.model_dump(mode="json")

        gated = VerdictOperator(task_id="gate_snapshot", python_callable=gate_snapshot)
        update() >> gated
        if production:
            promote(gated.output)
    return dag
