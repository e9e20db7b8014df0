"""Report on drift and quality, and ask for retraining when they call for it.

Joins clicks to served impressions, then writes an Evidently report for each window that has closed: see
**Monitoring** in the navigation. Sustained drift or decay starts `train_model`, once enough rows from
after its onset are stored.
"""

from typing import Any

from airflow.sdk import DAG, AssetOrTimeSchedule, DeltaTriggerTimetable, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from .site import Site


def build(site: Site) -> DAG:
    form = {
        "file": Param(
            None,
            type=["null", "string"],
            title="File",
            description="Compare this file with the champion's training rows. Empty: served traffic.",
        )
    }
    promoted, period = [site.asset("champion")], site.config.schedules.monitor
    schedule = (
        AssetOrTimeSchedule(timetable=DeltaTriggerTimetable(period), assets=promoted) if period else promoted
    )
    with site.dag("monitor_drift", __doc__, schedule=schedule, params=form) as dag:

        @task
        def monitor() -> dict[str, Any]:
            if site.run("status")["champion"] is None:
                raise AirflowSkipException("There is no champion to watch yet.")
            return site.run("monitor", *filter(None, [get_current_context()["params"]["file"]]))

        @task(outlets=[site.asset("drift")])
        def request_retraining(monitored: Any) -> None:
            if not monitored.get("retrain"):
                raise AirflowSkipException("Nothing calls for retraining.")

        request_retraining(monitor())
    return dag
