"""Train, prune, compile and gate a model on the Kubeflow pipeline.

Starts when training is due, or when monitoring asks for it. The `train` task's **Gate report** button
opens the verdict. A version that passes goes on to `promote_model`; one that does not is kept with its
reason, and the run still succeeds. Last, whatever `retention` no longer keeps is cleared.
"""

from typing import Any, get_args

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from clickgate.config import Family

from .reporting import VerdictOperator, linked
from .site import Site


def build(site: Site) -> DAG:
    form = {
        "model": Param(site.config.model, type="string", enum=list(get_args(Family)), title="Model"),
        "profile": Param(
            site.config.pruning.profile,
            type="string",
            enum=["accuracy", "latency", "memory"],
            title="Pruning profile",
        ),
        "since": Param(
            None,
            type=["null", "string"],
            title="Rows since",
            description="An ISO time in UTC. Leave empty for the configured window.",
        ),
    }
    challenger = site.asset("challenger")
    schedule = site.asset("training_due") | site.asset("drift")
    with site.dag("train_model", __doc__, schedule=schedule, params=form) as dag:

        def train() -> dict[str, Any]:
            params = get_current_context()["params"]
            return linked(site, site.run("train", **{name: params[name] for name in form}))

        @task(outlets=[challenger])
        def offer_for_promotion(trained: Any) -> None:
            if trained["verdict"] != "pass":
                raise AirflowSkipException(f"{trained['version']}: {trained['verdict']}. {trained['reason']}")
            if site.run("status")["champion"] == trained["version"]:
                raise AirflowSkipException(f"{trained['version']} is already the champion.")
            get_current_context()["outlet_events"][challenger].extra = {"version": trained["version"]}

        @task
        def apply_retention() -> dict[str, Any]:
            return site.run("clean")

        trained = VerdictOperator(task_id="train", python_callable=train)
        offer_for_promotion(trained.output)
        trained >> apply_retention()
    return dag
