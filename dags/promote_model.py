"""Package a version, try its Bento, get approval and serve it.

Starts when a version passes the gate. `package` builds the Bento and checks that it returns the gate's
own scores. With `promotion.approval: manual` the run then waits under **Required Actions**, with the
comparison in front of you. Use the form to start a shadow or a canary, or to override a verdict.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Param, get_current_context, task

from clickgate.dags.reporting import VerdictOperator, linked
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import promoting

_QUESTION = "Serve {{ ti.xcom_pull(task_ids='package').version }} as {{ params.role }}?"
_COMPARISON = """{% set packaged = ti.xcom_pull(task_ids='package') %}
[Open the full report]({{ packaged.report }})

{{ packaged.summary }}"""


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "version": Param(None, type=["null", "string"], title="Version", description="Empty: the newest."),
        "role": Param("champion", type="string", enum=["champion", "shadow", "canary"], title="Serve as"),
        "canary_share": Param(
            0.05, type="number", exclusiveMinimum=0, exclusiveMaximum=1, title="Canary's share"
        ),
        "override": Param(False, type="boolean", title="Override the verdict", description="Needs a reason."),
        "reason": Param(None, type=["null", "string"], title="Reason", description="For the ledger."),
    }
    challenger = workspace.asset("challenger")
    with workspace.dag(
        "promote_model", __doc__, schedule=[challenger], params=form, max_active_runs=4
    ) as dag:

        def package() -> dict[str, Any]:
            context = get_current_context()
            events = context["triggering_asset_events"].get(challenger) or ()
            offered = [event.extra["version"] for event in events if "version" in event.extra]
            named = context["params"]["version"] or next(reversed(offered), None)
            version = workspace.run(promoting.choose_challenger, named)
            return linked(workspace, workspace.run(promoting.rehearse, version, **_choices()))

        @task(outlets=[workspace.asset("champion")])
        def promote(packaged: Any, approval: Any = None) -> Any:
            person = approval["responded_by_user"]["name"] if approval else _triggering_person()
            choices = _choices((approval or {}).get("params_input", {}).get("reason"))
            serving = workspace.run(
                promoting.promote,
                packaged["version"],
                actor=person or "airflow",
                automatic=not person,
                **choices,
            )
            return serving.model_dump(mode="json")

        packaged = VerdictOperator(task_id="package", python_callable=package).output
        if workspace.config.promotion.approval == "automatic":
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


def _choices(approvers_reason: str | None = None) -> dict[str, Any]:
    """The form, as the arguments of a promotion."""
    params = get_current_context()["params"]
    return {
        "shadow": params["role"] == "shadow",
        "canary": params["canary_share"] if params["role"] == "canary" else None,
        "override": params["override"],
        "reason": approvers_reason or params["reason"] or "",
    }


def _triggering_person() -> str | None:
    run = get_current_context()["dag_run"]
    return run.triggering_user_name if run.run_type == "manual" else None
