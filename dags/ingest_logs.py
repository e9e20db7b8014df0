"""Check new logs and publish them to Feast.

Pulls the files that have not been seen from `source.folder`, or those named in the form. Each batch
passes a Great Expectations suite or is quarantined, which fails the run: see **Data checks** in the
navigation. New partitions start `train_model`, at most once every `schedules.train`.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from .site import Site


def build(site: Site) -> DAG:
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
            enum=["impressions", "clicks", *(f"side table: {name}" for name in site.config.entities)],
            title="The files hold",
        ),
    }
    with site.dag("ingest_logs", __doc__, schedule=site.config.schedules.ingest, params=form) as dag:

        @task
        def ingest() -> dict[str, Any]:
            params = get_current_context()["params"]
            entity = params["holds"].partition(": ")[2]
            return site.run(
                "ingest", *params["files"] or (), entity=entity, clicks=params["holds"] == "clicks"
            )

        @task(outlets=[site.asset("partitions")])
        def announce_partitions(ingested: Any) -> None:
            if not ingested["rows"]:
                raise AirflowSkipException("There are no new rows.")

        @task(outlets=[site.asset("training_due")])
        def request_training() -> None:
            from clickgate.registry.cadence import claim_training
            from clickgate.workspace import Workspace

            if not claim_training(Workspace.open(site.root)):
                raise AirflowSkipException("Training is not due.")

        @task
        def fail_on_quarantine(ingested: Any) -> None:
            if ingested["refused"]:
                raise AirflowFailException(f"A batch was quarantined: {site.page('checks')}")

        ingested = ingest()
        ingested >> request_training()
        announce_partitions(ingested)
        fail_on_quarantine(ingested)
    return dag
