"""Report on drift and quality, and ask for retraining when they call for it.

Joins clicks to served impressions, then writes an Evidently report for each window that has closed: see
**Monitoring** in the navigation. Sustained drift or decay starts `train_model`, once enough rows from
after its onset are stored. The `monitor` task's **Drift report** button opens what it found.
"""

from typing import Any

from airflow.sdk import DAG, AssetOrTimeSchedule, DeltaTriggerTimetable, Param, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.forms import filled, skip
from clickgate.dags.reporting import DriftOperator
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import confined, monitoring, status

_KEPT = {"health", "drifted", "stored_rows", "retrain", "waiting"}
"""What the task returns. Alerts and slices can quote a log, and no erasure reaches Airflow's database."""


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "file": Param(
            None,
            type=["null", "string"],
            title="File",
            description="Compare this file, in source.folder or airflow.sources, with the champion's "
            "training rows. Empty: served traffic.",
        )
    }
    promoted, period = [workspace.asset("champion")], workspace.config.schedules.monitor
    schedule = (
        AssetOrTimeSchedule(timetable=DeltaTriggerTimetable(period), assets=promoted) if period else promoted
    )
    with workspace.dag("monitor_drift", __doc__, schedule=schedule, params=form) as dag:

        def monitor() -> Any:
            if workspace.run(status.status).champion is None:
                skip("There is no champion to watch yet.")
            if file := filled("file"):
                found = workspace.run(confined.monitor_file, file)
                return {
                    "reading": found.reading.model_dump(mode="json", exclude={"slices", "findings"}),
                    "report": workspace.page(f"files/{found.report.stem}"),
                }
            monitored = workspace.run(monitoring.monitor, starts_training=True)
            return monitored.model_dump(include=_KEPT) | {"report": workspace.page("monitoring")}

        @task(outlets=[workspace.asset("drift")])
        def request_retraining(monitored: Any) -> None:
            if filled("file") or not monitored["retrain"]:
                raise AirflowSkipException("Nothing calls for retraining.")

        request_retraining(DriftOperator(task_id="monitor", python_callable=monitor).output)
    return dag
