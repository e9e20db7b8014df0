"""Package a version, try its Bento, get approval and serve it.

Starts when a version passes the gate. `package` builds the Bento and checks that it returns the gate's
own scores. With `promotion.approval: manual` the run then waits under **Required Actions**, with the
comparison in front of you. A version that you reject is not offered again. Use the form to start a shadow
or a canary, or to override a verdict.

A run asks one question, even if it is cleared. The question closes when its version is decided on elsewhere,
or when what is served changes.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowException, AirflowSkipException, TaskAwaitingInput

from clickgate.dags.forms import filled, reason_field, submitted
from clickgate.dags.reporting import VerdictOperator, linked
from clickgate.dags.wording import as_markdown
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import approving

_APPROVE, _REJECT = "Approve", "Reject"
_BETWEEN_LOOKS = timedelta(minutes=5)
_QUESTION = "{{ ti.xcom_pull(task_ids='package').question }}"
_COMPARISON = """{% set packaged = ti.xcom_pull(task_ids='package') %}
{{ packaged.notes }}

[Open the full report]({{ packaged.report }})

{{ packaged.summary }}"""


class Approval(HITLOperator):
    """Waits for an answer. It wakes now and then, and leaves Required Actions if its question has closed."""

    def __init__(self, *, workspace: AirflowWorkspace, **settings: Any) -> None:
        super().__init__(
            subject=_QUESTION,
            body=_COMPARISON,
            options=[_APPROVE, _REJECT],
            response_timeout=_BETWEEN_LOOKS,
            **settings,
        )
        self._workspace = workspace

    def execute(self, context: Any) -> None:
        self.params["reason"] = None  # Airflow has filled in the requester's, from the field of that name
        super().execute(context)

    def execute_complete(self, context: Any, event: dict[str, Any]) -> Any:
        if event.get("error_type") != "timeout":
            return super().execute_complete(context, event)
        closed = None
        with suppress(AirflowException):  # a ledger that is briefly away must not end the question
            closed = self._workspace.run(approving.why_closed, _asker())
        if closed:
            raise AirflowSkipException(closed)
        # Not `execute` again, which would discard an answer that came while this task was awake.
        raise TaskAwaitingInput(method_name="execute_complete", timeout=_BETWEEN_LOOKS)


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
            typed = submitted()
            proposal = workspace.run(
                approving.propose,
                _asker(),
                filled("version") or next(reversed(offered), None),
                shadow=typed["role"] == "shadow",
                canary=typed["canary_share"] if typed["role"] == "canary" else None,
                override=typed["override"],
                reason=filled("reason") or "",
            )
            notes = "\n\n".join(map(as_markdown, proposal.notes))
            asked = {"question": proposal.question, "notes": notes, "summary": proposal.gated.summary}
            return linked(workspace, proposal.gated) | asked

        @task.short_circuit
        def record_answer(answer: Any) -> bool:
            if answer["chosen_options"] != [_APPROVE]:
                workspace.run(approving.reject, _asker(), **_signature(answer))
            return bool(answer["chosen_options"] == [_APPROVE])

        @task(outlets=[workspace.asset("champion")])
        def promote(approval: Any = None) -> Any:
            if approval:
                serving = workspace.run(approving.approve, _asker(), **_signature(approval))
            else:
                run = get_current_context()["dag_run"]
                person = run.triggering_user_name if run.run_type == "manual" else None
                serving = workspace.run(approving.go_ahead, _asker(), person=person)
            return serving.model_dump(mode="json")

        packaged = VerdictOperator(task_id="package", python_callable=package)
        if workspace.config.promotion.approval == "automatic":
            packaged >> promote()
        else:
            approve = Approval(task_id="approve", workspace=workspace, params={"reason": reason_field()})
            packaged >> approve
            record_answer(approve.output) >> promote(approve.output)
    return dag


def run_of(asker: str) -> str:
    """The id of the run that asked a question."""
    return asker.partition(" ")[2]


def _asker() -> str:
    """With the run's time, which clearing keeps, because a deleted run's id can be given to a new one."""
    run = get_current_context()["dag_run"]
    return f"{run.run_after.timestamp()} {run.run_id}"


def _signature(answer: Any) -> dict[str, str]:
    reason = str(answer["params_input"].get("reason") or "").strip()
    return {"actor": answer["responded_by_user"]["name"], "reason": reason}
