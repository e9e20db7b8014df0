"""Undo something in serving: a canary, a shadow, a promotion or the pause.

By default the run shows what is served under **Required Actions**, and asks what to undo. The buttons on
**Overview** go straight to it. The service follows without a restart. Returning to an earlier champion
pauses automatic promotion until you lift the pause.

A run that a program starts without `undo` does what `clickgate rollback` does: it withdraws the canary or,
without one, restores the previous champion.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.forms import filled, reason_field
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import promoting, undoing

_LEAVE = "Change nothing"
_UNDO = {
    "ask": "Show what is served, and ask me",
    "canary": "End the canary",
    "shadow": "End the shadow",
    "champion": "Return to an earlier champion",
    "resume": "Lift the pause on automatic promotion",
    "pause": "Pause automatic promotion",
}


class AskWhatToUndo(HITLOperator):
    """A DAG's form is fixed when its file is parsed, so the question is put from the ledger as it is now."""

    def __init__(self, *, workspace: AirflowWorkspace, **settings: Any) -> None:
        super().__init__(subject="What is to be undone?", options=[_LEAVE], defaults=_LEAVE, **settings)
        self._workspace = workspace

    def execute(self, context: Any) -> None:
        if _given("undo", context) != "ask":
            raise AirflowSkipException("The run already says what to undo.")
        offered = self._workspace.run(undoing.choices)
        self.options = [*(choice.title for choice in offered.choices), _LEAVE]
        effects = (f"- **{choice.title}.** {choice.effect}" for choice in offered.choices)
        self.body = "\n".join([f"{offered.serving.summary}.", "", *effects])
        super().execute(context)

    def validate_chosen_options(self, chosen_options: list[str]) -> None:
        """`undoing.undo_chosen` checks the answer, against what is served by then."""


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "undo": Param(
            "ask",
            type="string",
            enum=list(_UNDO),
            values_display=_UNDO,
            title="What to undo",
            description_md=f"[Overview]({workspace.page('overview')}) shows what is served now.",
        ),
        "version": Param(
            None,
            type=["null", "string"],
            title="Version",
            description="The earlier champion to return to. Empty: the previous one.",
        ),
        "reason": reason_field(),
    }
    # A run that waits for its answer must not hold up an urgent one.
    with workspace.dag("rollback_model", __doc__, schedule=None, params=form, max_active_runs=16) as dag:

        @task(retries=0, trigger_rule="none_failed")  # a retry after a lost reply would go back twice
        def rollback() -> dict[str, Any]:
            context = get_current_context()
            undo, version, reason = _given("undo", context), filled("version"), filled("reason") or ""
            actor = context["dag_run"].triggering_user_name or "airflow"
            if undo is None:
                serving = workspace.run(promoting.rollback, to=version, reason=reason, actor=actor)
            elif undo != "ask":
                serving = workspace.run(undoing.undo, undo, version, reason=reason, actor=actor)
            else:
                answer = context["ti"].xcom_pull(task_ids="ask")
                if answer["chosen_options"] == [_LEAVE]:
                    raise AirflowSkipException("Nothing was changed.")
                actor = answer["responded_by_user"]["name"]
                serving = workspace.run(
                    undoing.undo_chosen, *answer["chosen_options"], reason=reason, actor=actor
                )
            return serving.model_dump(mode="json")

        ask = AskWhatToUndo(
            task_id="ask", workspace=workspace, response_timeout=timedelta(hours=1), retries=0
        )
        ask >> rollback()
    return dag


def _given(field: str, context: Any) -> Any:
    """What the run was started with. The form sends every field, and a program only those that it means."""
    return (context["dag_run"].conf or {}).get(field)
