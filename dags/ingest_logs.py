"""Check new logs and publish them to Feast.

Pulls the files that have not been seen from `source.folder` and the new messages from Kafka, or the files
named in the form. Each batch passes a Great Expectations suite or is quarantined, which fails the run: see
**Data checks** in the navigation. The good files of that run are stored and announced all the same. New
partitions start `train_model`, at most once every `schedules.train`.
"""

from typing import Any

from airflow.sdk import DAG, Param, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.forms import fail, submitted
from clickgate.dags.reporting import ChecksOperator
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.objectives import objectives_of
from clickgate.workflows import confined, ingesting, training


def build(workspace: AirflowWorkspace) -> DAG:
    config = workspace.config
    contents: dict[str, dict[str, Any]] = {"impressions": {}}
    if objectives_of(config.log_schema).main.task.predicts_clicks:
        contents["clicks"] = {"clicks": True}
    contents |= {f"events: {name}": {"objective": name} for name in config.objectives if config.columns.time}
    contents |= {
        f"side table: {name}": {"entity": name} for name, one in config.entities.items() if one.fields
    }
    form = {
        "files": Param(
            None,
            type=["null", "array"],
            items={"type": "string"},
            title="Files",
            description="Files, folders or globs in source.folder or airflow.sources, one a line. "
            "Empty: pull from source.folder.",
        ),
        "holds": Param("impressions", type="string", enum=[*contents], title="The files hold"),
    }
    with workspace.dag("ingest_logs", __doc__, schedule=config.schedules.ingest, params=form) as dag:

        def ingest() -> Any:
            params = submitted()
            files = filter(None, map(str.strip, params["files"] or ()))
            return task_result(workspace, workspace.run(confined.ingest, *files, **contents[params["holds"]]))

        follow_up(workspace, ChecksOperator(task_id="ingest", python_callable=ingest).output)
    return dag


def task_result(workspace: AirflowWorkspace, ingested: ingesting.IngestReport) -> dict[str, Any]:
    """What an ingesting task returns: the counts, a summary and the address of Data checks.

    The checks' findings are left out, because they can quote a log and no erasure reaches Airflow's database.
    """
    batches = [batch.model_copy(update={"reason": None, "warnings": []}) for batch in ingested.batches]
    unquoted = ingested.model_copy(update={"batches": tuple(batches)})
    return unquoted.model_dump(mode="json") | {
        "summary": for_airflow("\n".join([ingested.summary, *ingested.warnings])),
        "report": workspace.page("checks"),
    }


def follow_up(workspace: AirflowWorkspace, ingested: Any) -> None:
    """Add the tasks that follow one which stored logs and returned a `task_result`."""

    @task(outlets=[workspace.asset("partitions")])
    def announce_partitions(ingested: Any) -> None:
        if not _outcome(ingested).has_news:
            raise AirflowSkipException("There are no new rows.")

    @task(outlets=[workspace.asset("training_due")])
    def request_training() -> None:
        if not workspace.run(training.claim_training):
            raise AirflowSkipException("Training is not due.")

    @task
    def fail_on_quarantine(ingested: Any) -> None:
        outcome = _outcome(ingested)
        if outcome.refused or outcome.unreadable:
            refused = (f"{b.source} was quarantined." for b in outcome.batches if b.status == "quarantined")
            fail(" ".join([*refused, *outcome.unfinished, outcome.summary, f"See {ingested['report']}"]))

    ingested >> request_training()
    announce_partitions(ingested)
    fail_on_quarantine(ingested)


def _outcome(returned: dict[str, Any]) -> ingesting.IngestReport:
    return ingesting.IngestReport.model_validate(returned, extra="ignore")
