"""Advance the FTRL learner over each new partition.

Follows `ingest_logs` where `model` is `fm-ftrl` or `schedules.update_online` is set. A frozen snapshot of
the learner is then gated on later partitions. Where FTRL is the production family, a snapshot that passes
promotes itself, unless a rollback or `freeze` has paused that.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from .reporting import VerdictOperator, linked
from .site import Site


def build(site: Site) -> DAG:
    production = site.config.model == "fm-ftrl"
    form = {"gate": Param(production, type="boolean", title="Gate a snapshot afterwards")}
    schedule = [site.asset("partitions")] if production or site.config.schedules.update_online else None
    with site.dag("update_online", __doc__, schedule=schedule, params=form) as dag:

        @task
        def update() -> dict[str, Any]:
            return site.run("update")

        def gate_snapshot() -> dict[str, Any]:
            if not get_current_context()["params"]["gate"]:
                raise AirflowSkipException("No snapshot was asked for.")
            result = site.run("snapshot")
            if result["version"] is None:
                raise AirflowSkipException(result["reason"])
            return linked(site, result)

        @task(outlets=[site.asset("champion")])
        def promote(gated: Any) -> dict[str, Any]:
            status = site.run("status")
            if gated["verdict"] != "pass":
                raise AirflowSkipException(f"{gated['version']}: {gated['verdict']}. {gated['reason']}")
            if status["frozen"] or status["champion"] == gated["version"]:
                raise AirflowSkipException(
                    "Automatic promotion is paused, or this snapshot is served already."
                )
            return site.run("promote", gated["version"], automatic=True, actor="airflow")

        gated = VerdictOperator(task_id="gate_snapshot", python_callable=gate_snapshot)
        update() >> gated
        if production:
            promote(gated.output)
    return dag
