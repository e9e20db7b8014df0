"""Check new logs and publish them to Feast.

Pulls the files that have not been seen from `source.folder`, or those named in the form. Each batch
passes a Great Expectations suite or is quarantined, which fails the run: see **Data checks** in the
navigation. New partitions start `train_model`, at most once every `schedules.train`.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import ingesting, training


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "files": Param(
            None,
            type=["null", "array"],
            items={"type": "string"},
            title="Files",
            description="Files, folders or globs, one a line. Empty: pull from the configured folder.",
        ),
        "holds": Param(
            "impressions",
            type="string",
            enum=["impressions", "clicks", *(f"side table: {name}" for name in workspace.config.entities)],
            title="The files hold",
        ),
    }
    with workspace.dag(
        "ingest_logs", __doc__, schedule=workspace.config.schedules.ingest, params=form
    ) as dag:

        @task
        def ingest() -> Any:
            params = get_current_context()["params"]
            entity, clicks = params["holds"].partition(": ")[2] or None, params["holds"] == "clicks"
            ingested = workspace.run(ingesting.ingest, *params["files"] or (), entity=entity, clicks=clicks)
            return ingested.model_dump(mode="json")

        @task(outlets=[workspace.asset("partitions")])
        def announce_partitions(ingested: Any) -> None:
            if not ingesting.Ingested.model_validate(ingested).rows:
                raise AirflowSkipException("There are no new rows.")

        @task(outlets=[workspace.asset("training_due")])
        def request_training() -> None:
            if not workspace.run(training.claim_training):
                raise AirflowSkipException("Training is not due.")

        @task
        def fail_on_quarantine(ingested: Any) -> None:
            outcome = ingesting.Ingested.model_validate(ingested)
            if outcome.refused:
                raise AirflowFailException(f"A batch was quarantined: {workspace.page('checks')}")
            if outcome.unreadable:
                raise AirflowFailException(" ".join(outcome.unfinished))

        ingested = ingest()
        ingested >> request_training()
        announce_partitions(ingested)
        fail_on_quarantine(ingested)
    return dag
