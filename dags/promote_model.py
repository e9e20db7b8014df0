"""Package a version, try its Bento, get approval and serve it.

Starts when a version passes the gate. `package` builds the Bento and checks that it returns the gate's
own scores. With `promotion.approval: manual` the run then waits under **Required Actions**, with the
comparison in front of you. A version that you reject is not offered again. Use the form to start a shadow
or a canary, or to override a verdict.

A run asks one question, even if it is cleared. The question closes when its version is decided on elsewhere,
or when what is served changes.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.providers.standard.triggers.hitl import HITLTrigger
from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowRuntimeError, TaskAwaitingInput
from airflow.triggers.base import TriggerEvent

from clickgate.dags.forms import filled, reason_field, skip, submitted
from clickgate.dags.reporting import VerdictOperator, verdict_result
from clickgate.dags.wording import as_markdown
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.errors import ClickgateError
from clickgate.workflows import approving, worker_folders

_APPROVE, _REJECT = "Approve", "Reject"
_LOOK_EVERY_SECONDS = 2
_CANCELLED_WITHIN_SECONDS = 60
_QUESTION = "{{ ti.xcom_pull(task_ids='package').question }}"
_COMPARISON = """{% set packaged = ti.xcom_pull(task_ids='package') %}
{{ packaged.notes }}

[Open the full report]({{ packaged.report }})

{{ packaged.summary }}"""


class UntilAnsweredOrClosed(HITLTrigger):
    """Airflow's trigger for an answer. It also fires when the ledger shows that the question has closed."""

    def __init__(self, *, root: str, asker: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._root, self._asker = root, asker

    def serialize(self) -> tuple[str, dict[str, Any]]:
        settings = super().serialize()[1] | {"root": self._root, "asker": self._asker}
        return f"{__name__}.{type(self).__name__}", settings

    async def run(self) -> AsyncIterator[TriggerEvent]:
        answer = asyncio.ensure_future(anext(super().run()))
        try:
            while not answer.done() and not (closed := await asyncio.to_thread(self._why_closed)):
                await asyncio.wait([answer], timeout=self.poke_interval)
            yield answer.result() if answer.done() else TriggerEvent({"closed": closed})
        except AirflowRuntimeError:
            # A cleared run's question is gone, and Airflow is about to cancel its trigger. A failure would be
            # charged to the run's next question, whose trigger gets the same id on SQLite.
            await asyncio.sleep(_CANCELLED_WITHIN_SECONDS)
            raise
        finally:
            answer.cancel()

    def _why_closed(self) -> str | None:
        try:
            worker_folders.require_stores_that_tasks_share(Path(self._root))
            return approving.why_closed(self._root, self._asker)
        except ClickgateError as error:  # a ledger that is briefly away must not end the question
            self.log.warning("The triggerer cannot tell whether the question has closed: %s", error)
            return None


class Approval(HITLOperator):
    """Waits under Required Actions for an answer, and is skipped as soon as its question closes."""

    def __init__(self, *, workspace: AirflowWorkspace, **settings: Any) -> None:
        super().__init__(subject=_QUESTION, body=_COMPARISON, options=[_APPROVE, _REJECT], **settings)
        self._workspace = workspace

    def execute(self, context: Any) -> None:
        self.params["reason"] = None  # Airflow has filled in the requester's, from the field of that name
        with suppress(TaskAwaitingInput):  # it puts the question, and would then wait for an answer alone
            super().execute(context)
        trigger = UntilAnsweredOrClosed(
            root=str(self._workspace.root),
            asker=_asker(),
            ti_id=context["ti"].id,
            options=self.options,
            params=self.serialized_params,
            timeout_datetime=None,
            poke_interval=_LOOK_EVERY_SECONDS,
        )
        self.defer(trigger=trigger, method_name="execute_complete")

    def execute_complete(self, context: Any, event: dict[str, Any]) -> Any:
        if "closed" in event:
            skip(event["closed"])
        return super().execute_complete(context, event)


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
    if workspace.config.objectives:
        hint = "A rank_by for the canary to try. Its version may then be the champion. Empty: today's."
        form["rank_by"] = Param(None, type=["null", "string"], title="Canary's blend", description=hint)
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
                rank_by=filled("rank_by") if "rank_by" in form else None,
                override=typed["override"],
                reason=filled("reason") or "",
            )
            notes = "\n\n".join(map(as_markdown, proposal.notes))
            asked = {"question": proposal.question, "notes": notes, "summary": proposal.gated.summary}
            return verdict_result(workspace, proposal.gated) | asked

        @task.short_circuit
        def record_answer(answer: Any) -> bool:
            if answer["chosen_options"] != [_APPROVE]:
                workspace.run(approving.reject, _asker(), **_who_and_why(answer))
            return bool(answer["chosen_options"] == [_APPROVE])

        @task(outlets=[workspace.asset("champion")])
        def promote(approval: Any = None) -> Any:
            if approval:
                serving = workspace.run(approving.approve, _asker(), **_who_and_why(approval))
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
    """What identifies this run's question in the ledger.

    A deleted run's id can be given to a new one, so the run's time is part of it. Clearing keeps both.
    """
    run = get_current_context()["dag_run"]
    return f"{run.run_after.timestamp()} {run.run_id}"


def _who_and_why(answer: Any) -> dict[str, str]:
    reason = str(answer["params_input"].get("reason") or "").strip()
    return {"actor": answer["responded_by_user"]["name"], "reason": reason}
