"""Undo something in serving: a canary, a shadow, a promotion or the pause.

By default the run shows what is served under **Required Actions**, and asks what to undo. The buttons on
**Overview** go straight to it. The service follows without a restart. Returning to an earlier champion
pauses automatic promotion until you lift the pause.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.dags.forms import fail, filled, reason_field, skip, starter, submitted
from clickgate.dags.wording import as_markdown, for_airflow
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import undoing

_LEAVE = "Change nothing"
_UNDO = {
    "ask": "Show what is served, and ask me",
    "canary": "End the canary",
    "shadow": "End the shadow",
    "champion": "Return to an earlier champion",
    "updates": "Drop the champion's updates",
    "approve": "Approve the champion's updates",
    "revoke": "Stop approving updates",
    "resume": "Lift the pause on automatic promotion",
    "pause": "Pause automatic promotion",
}


class AskWhatToUndo(HITLOperator):
    """Offers what can be undone right now. A form cannot, because it is fixed when the DAG is parsed."""

    def __init__(self, *, workspace: AirflowWorkspace, **settings: Any) -> None:
        super().__init__(subject="What is to be undone?", options=[_LEAVE], defaults=_LEAVE, **settings)
        self._workspace = workspace

    def execute(self, context: Any) -> None:
        if submitted()["undo"] != "ask":
            raise AirflowSkipException("The run already says what to undo.")
        offered = self._workspace.run(undoing.choices)
        self.options = [*(choice.title for choice in offered.choices), _LEAVE]
        # Airflow answers with the text of a button, so what each one stands for is kept beside the question.
        context["ti"].xcom_push("keys", {choice.title: choice.key for choice in offered.choices})
        effects = (f"- **{c.title}.** {as_markdown(for_airflow(c.effect))}" for c in offered.choices)
        self.body = "\n".join([f"{offered.serving.summary}.", "", *effects])
        super().execute(context)

    def validate_chosen_options(self, chosen_options: list[str]) -> None:
        """Accept any answer. `undoing.undo_chosen` checks it, against what is served by then."""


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
        "override": Param(
            False,
            type="boolean",
            title="Override the verdict",
            description="Return to a version even though a removed batch has marked it.",
        ),
        "reason": reason_field(),
    }
    # A run that waits for its answer must not hold up an urgent one.
    with workspace.dag("rollback_model", __doc__, schedule=None, params=form, max_active_runs=16) as dag:

        @task(retries=0, trigger_rule="none_failed")  # a retry after a lost reply would go back twice
        def rollback() -> dict[str, Any]:
            typed, reason = submitted(), filled("reason") or ""
            if typed["undo"] == "ask":
                key, actor = _answer()
                serving = workspace.run(undoing.undo_chosen, key, reason=reason, actor=actor)
            else:
                serving = workspace.run(
                    undoing.undo,
                    typed["undo"],
                    filled("version"),
                    override=typed["override"],
                    reason=reason,
                    actor=starter(),
                )
            return serving.model_dump(mode="json")

        ask = AskWhatToUndo(
            task_id="ask", workspace=workspace, response_timeout=timedelta(hours=1), retries=0
        )
        ask >> rollback()
    return dag


def _answer() -> tuple[str, str]:
    """The key of the choice that was made, and who made it."""
    this_task = get_current_context()["ti"]
    answer, keys = this_task.xcom_pull(task_ids="ask"), this_task.xcom_pull(task_ids="ask", key="keys")
    (title,) = answer["chosen_options"]
    if title == _LEAVE:
        skip("Nothing was changed.")
    if title not in keys:  # Airflow goes on showing a cleared task's first question
        fail(f'"{title}" no longer applies, so nothing was changed.')
    return keys[title], answer["responded_by_user"]["name"]
