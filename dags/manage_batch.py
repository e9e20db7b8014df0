"""Replay, dismiss or remove a batch.

**Data checks** in the navigation lists the batches, and each one's page has buttons that start this DAG.
*Replay* reads a quarantined file again under today's settings. *Dismiss* says that a quarantined batch needs
nothing more. *Remove* takes a stored batch out of everything that is made from now on.
"""

from typing import Any

from airflow.sdk import DAG, Param, task

from clickgate.dags import ingest_logs
from clickgate.dags.forms import fail, filled, reason_field, starter, submitted
from clickgate.dags.reporting import ChecksOperator
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import batches, data_checks, ingesting


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "batch": Param(None, type=["null", "string"], title="Batch", description="Its id, from Data checks."),
        "action": Param("replay", type="string", enum=["replay", "dismiss", "remove"], title="Action"),
        "reason": reason_field(),
    }
    with workspace.dag("manage_batch", __doc__, schedule=None, params=form) as dag:

        @task.branch
        def choose() -> str:
            if not filled("batch"):
                fail('Fill in "Batch" with an id from Data checks.')
            return str(submitted()["action"])

        def replay() -> Any:
            return ingest_logs.task_result(workspace, workspace.run(ingesting.replay, str(filled("batch"))))

        @task
        def dismiss() -> None:
            workspace.run(data_checks.dismiss, str(filled("batch")), **_who_and_why())

        @task
        def remove() -> Any:
            removed = workspace.run(batches.remove, str(filled("batch")), **_who_and_why())
            return removed.model_dump(mode="json") | {"summary": for_airflow(removed.summary)}

        replayed = ChecksOperator(task_id="replay", python_callable=replay)
        choose() >> [replayed, dismiss(), remove()]
        ingest_logs.follow_up(workspace, replayed.output)
    return dag


def _who_and_why() -> dict[str, str]:
    return {"reason": filled("reason") or "", "actor": starter()}
