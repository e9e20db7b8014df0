"""Train, prune, compile and gate a model on the Kubeflow pipeline.

Starts when training is due, or when monitoring asks for it. Each task runs one step of the pipeline and
returns its metrics. The `gate` task's **Gate report** button opens the verdict. A version that passes goes
on to `promote_model`; one that does not is kept with its reason, and the run still succeeds. Last, whatever
`retention` no longer keeps is cleared.
"""

from dataclasses import asdict
from typing import Any, get_args

from airflow.sdk import DAG, Param, chain, get_current_context, task

from clickgate.config.families import Family
from clickgate.config.pruning import Profile
from clickgate.dags.forms import submitted
from clickgate.dags.reporting import VerdictOperator, verdict_result
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.training.job import Step
from clickgate.workflows import maintaining, promoting, training

_STEPS: tuple[Step, ...] = ("build_dataset", "train", "prune", "compile_model")


def build(workspace: AirflowWorkspace) -> DAG:
    config = workspace.config
    form = {
        "model": Param(config.model, type="string", enum=list(get_args(Family)), title="Model"),
        "profile": Param(
            config.pruning.profile, type="string", enum=list(get_args(Profile)), title="Pruning profile"
        ),
        "since": Param(
            None,
            type=["null", "string"],
            title="Rows since",
            description="An ISO time in UTC. Leave empty for the configured window.",
        ),
        "full": Param(
            False,
            type="boolean",
            title="Full retrain",
            description="Train from nothing, where a routine retrain would continue the champion.",
        ),
    }
    challenger = workspace.asset("challenger")
    schedule = workspace.asset("training_due") | workspace.asset("drift")
    with workspace.dag("train_model", __doc__, schedule=schedule, params=form) as dag:

        @task
        def choose_rows() -> Any:
            return workspace.run(training.plan, **submitted()).model_dump(mode="json")

        @task
        def advance(plan: Any, step: Step) -> Any:
            return workspace.run(training.advance, training.Plan.model_validate(plan), step)

        def gate(plan: Any) -> dict[str, Any]:
            return verdict_result(
                workspace, workspace.run(training.finish, training.Plan.model_validate(plan))
            )

        @task(outlets=[challenger])
        def offer_for_promotion(gated: Any) -> None:
            workspace.run(promoting.offer, gated["version"])
            get_current_context()["outlet_events"][challenger].extra = {"version": gated["version"]}

        @task
        def apply_retention() -> Any:
            return asdict(workspace.run(maintaining.clean))

        plan = choose_rows()
        gated = VerdictOperator(task_id="gate", python_callable=gate, op_args=[plan])
        chain(*(advance.override(task_id=step)(plan, step) for step in _STEPS), gated, apply_retention())
        offer_for_promotion(gated.output)
    return dag
