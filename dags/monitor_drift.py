"""Report on drift and quality, and ask for retraining when they call for it.

Joins clicks to served impressions, then writes an Evidently report for each window that has closed: see
**Monitoring** in the navigation. Sustained drift or decay starts `train_model`, once enough rows from
after its onset are stored.
"""

from typing import Any

from airflow.sdk import DAG, AssetOrTimeSchedule, DeltaTriggerTimetable, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import monitoring, status


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "file": Param(
            None,
            type=["null", "string"],
            title="File",
            description="Compare this file with the champion's training rows. Empty: served traffic.",
        )
    }
    promoted, period = [workspace.asset("champion")], workspace.config.schedules.monitor
    schedule = (
        AssetOrTimeSchedule(timetable=DeltaTriggerTimetable(period), assets=promoted) if period else promoted
    )
    with workspace.dag("monitor_drift", __doc__, schedule=schedule, params=form) as dag:

        @task
        def monitor() -> Any:
            if workspace.run(status.status).champion is None:
                raise AirflowSkipException("There is no champion to watch yet.")
            if file := get_current_context()["params"]["file"]:
                return workspace.run(monitoring.monitor_file, file).model_dump(mode="json")
            return workspace.run(monitoring.monitor).model_dump(mode="json")

        @task(outlets=[workspace.asset("drift")])
        def request_retraining(monitored: Any) -> None:
            on_a_file = get_current_context()["params"]["file"]
            if on_a_file or not monitoring.Monitored.model_validate(monitored).retrain:
                raise AirflowSkipException("Nothing calls for retraining.")

        request_retraining(monitor())
    return dag
