"""Package a version, try its Bento, get approval and serve it.

Starts when a version passes the gate. `package` builds the Bento and checks that it returns the gate's
own scores. With `promotion.approval: manual` the run then waits under **Required Actions**, with the
comparison in front of you. A version that you reject is not offered again. Use the form to start a shadow
or a canary, or to override a verdict.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task

from clickgate.dags.forms import filled, reason_field, submitted
from clickgate.dags.reporting import VerdictOperator, linked
from clickgate.dags.wording import as_markdown
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import promoting

_APPROVE, _REJECT = "Approve", "Reject"
_QUESTION = "{{ ti.xcom_pull(task_ids='package').question }}"
_COMPARISON = """{% set packaged = ti.xcom_pull(task_ids='package') %}
{{ packaged.notes }}

[Open the full report]({{ packaged.report }})

{{ packaged.summary }}"""


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "version": Param(None, type=["null", "string"], title="Version", description="Empty: the newest."),
        "role": Param("champion", type="string", enum=["champion", "shadow", "canary"], title="Serve as"),
        # Without bounds, which Airflow would report as a raw schema error. The workflow checks it.
        "canary_share": Param(
            0.05, type="number", title="Canary's share", description="Between 0 and 1: 0.05 is 5% of traffic."
        ),
        "override": Param(False, type="boolean", title="Override the verdict", description="Needs a reason."),
        "reason": reason_field(),
    }
    challenger = workspace.asset("challenger")
    with workspace.dag(
        "promote_model", __doc__, schedule=[challenger], params=form, max_active_runs=16
    ) as dag:

        def package() -> dict[str, Any]:
            events = get_current_context()["triggering_asset_events"].get(challenger) or ()
            offered = [event.extra["version"] for event in events if "version" in event.extra]
            named = filled("version") or next(reversed(offered), None)
            proposal = workspace.run(promoting.propose, named, **_choices())
            notes = "\n\n".join(map(as_markdown, proposal.notes))
            return linked(workspace, proposal.gated) | {"question": proposal.question, "notes": notes}

        @task.short_circuit
        def record_answer(packaged: Any, answer: Any) -> bool:
            said = {"actor": answer["responded_by_user"]["name"], "reason": _reason(answer)}
            if answer["chosen_options"] != [_APPROVE]:
                workspace.run(promoting.reject, packaged["version"], **said)
                return False
            workspace.run(promoting.approve, packaged["version"], packaged["question"], **said)
            return True

        @task(outlets=[workspace.asset("champion")])
        def promote(packaged: Any, approval: Any = None) -> Any:
            person = approval["responded_by_user"]["name"] if approval else _triggering_person()
            serving = workspace.run(
                promoting.promote,
                packaged["version"],
                actor=person or "airflow",
                automatic=not person,
                **_choices(_reason(approval) if approval else ""),
            )
            return serving.model_dump(mode="json")

        packaged = VerdictOperator(task_id="package", python_callable=package).output
        if workspace.config.promotion.approval == "automatic":
            promote(packaged)
        else:
            approve = HITLOperator(
                task_id="approve",
                subject=_QUESTION,
                body=_COMPARISON,
                options=[_APPROVE, _REJECT],
                params={"reason": reason_field()},
                response_timeout=timedelta(days=7),
                retries=0,
            )
            packaged >> approve
            record_answer(packaged, approve.output) >> promote(packaged, approve.output)
    return dag


def _choices(approvers_reason: str = "") -> dict[str, Any]:
    """The form, as the arguments of a promotion."""
    params = submitted()
    return {
        "shadow": params["role"] == "shadow",
        "canary": params["canary_share"] if params["role"] == "canary" else None,
        "override": params["override"],
        "reason": approvers_reason or filled("reason") or "",
    }


def _reason(answer: Any) -> str:
    return str(answer["params_input"].get("reason") or "").strip()


def _triggering_person() -> str | None:
    run = get_current_context()["dag_run"]
    return run.triggering_user_name if run.run_type == "manual" else None
