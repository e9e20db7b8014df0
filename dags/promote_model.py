"""Package a version, try its Bento, get approval and serve it.

Starts when a version passes the gate. `package` builds the Bento and checks that it returns the gate's
own scores. With `promotion.approval: manual` the run then waits under **Required Actions**, with the
comparison in front of you. Use the form to start a shadow or a canary, or to override a verdict.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from .reporting import VerdictOperator, linked
from .site import Site

_QUESTION = "Serve {{ ti.xcom_pull(task_ids='package').version }} as {{ params.role }}?"
_COMPARISON = """{% set packaged = ti.xcom_pull(task_ids='package') %}
[Open the full report]({{ packaged.report }})

{{ packaged.summary }}"""


def build(site: Site) -> DAG:
    form = {
        "version": Param(None, type=["null", "string"], title="Version", description="Empty: the newest."),
        "role": Param("champion", type="string", enum=["champion", "shadow", "canary"], title="Serve as"),
        "canary_share": Param(
            0.05, type="number", exclusiveMinimum=0, exclusiveMaximum=1, title="Canary's share"
        ),
        "override": Param(False, type="boolean", title="Override the verdict", description="Needs a reason."),
        "reason": Param(None, type=["null", "string"], title="Reason", description="For the ledger."),
    }
    schedule = [site.asset("challenger")]
    with site.dag("promote_model", __doc__, schedule=schedule, params=form, max_active_runs=4) as dag:

        def package() -> dict[str, Any]:
            status = site.run("status")
            chosen = _chosen(site, status)
            if chosen["compared_with"] != status["champion"]:
                site.run("gate", chosen["version"])
            return linked(site, site.run("promote", chosen["version"], check=True, **_options()))

        @task(outlets=[site.asset("champion")])
        def promote(packaged: Any, approval: Any = None) -> dict[str, Any]:
            person = approval["responded_by_user"]["name"] if approval else _triggering_person()
            if not person and site.run("status")["frozen"]:
                raise AirflowSkipException("Automatic promotion is paused.")
            options = _options()
            options["reason"] = (approval or {}).get("params_input", {}).get("reason") or options["reason"]
            return site.run(
                "promote", packaged["version"], actor=person or "airflow", automatic=not person, **options
            )

        packaged = VerdictOperator(task_id="package", python_callable=package).output
        if site.config.promotion.approval == "automatic":
            promote(packaged)
        else:
            approve = ApprovalOperator(
                task_id="approve",
                subject=_QUESTION,
                body=_COMPARISON,
                params={"reason": form["reason"]},
                response_timeout=timedelta(days=7),
                retries=0,
            )
            packaged >> approve
            promote(packaged, approve.output)
    return dag


def _chosen(site: Site, status: dict[str, Any]) -> dict[str, Any]:
    """The version from the form, else from the event that started the run, else the newest."""
    context = get_current_context()
    events = context["triggering_asset_events"].get(site.asset("challenger")) or ()
    offered = [event.extra["version"] for event in events if "version" in event.extra]
    listed = {entry["version"]: entry for entry in status["versions"]}
    name = context["params"]["version"] or next(reversed(offered or listed), None)
    if name not in listed:
        raise AirflowFailException(f"There is no version {name or 'yet'}. Versions: {', '.join(listed)}")
    return dict(listed[name])


def _options() -> dict[str, Any]:
    params = get_current_context()["params"]
    return {
        "shadow": params["role"] == "shadow",
        "canary": params["canary_share"] if params["role"] == "canary" else None,
        "override": params["override"],
        "reason": params["reason"],
    }


def _triggering_person() -> str | None:
    run = get_current_context()["dag_run"]
    return run.triggering_user_name if run.run_type == "manual" else None
