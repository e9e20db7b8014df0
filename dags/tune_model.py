"""Search the settings of the configured model family, on Optuna.

Trigger it yourself. The winner is confirmed on rows that the search did not use; the task's log and its XCom
have every trial. Nothing is registered: once the winner is in `clickgate.yaml`, `train_model` uses it. A
search that was cut off goes on where it stopped.
"""

import logging
from typing import Any

from airflow.sdk import DAG, Param, task

from clickgate.dags.forms import submitted
from clickgate.dags.workspace import AirflowWorkspace

_log = logging.getLogger(__name__)


def build(workspace: AirflowWorkspace) -> DAG:
    form = {
        "trials": Param(
            30, type="integer", minimum=1, title="Trials", description="In all, with earlier ones."
        ),
        "minutes": Param(
            None, type=["null", "number"], title="Minutes", description="No trial starts after this long."
        ),
        "apply": Param(False, type="boolean", title="Write a confirmed winner to clickgate.yaml"),
    }
    with workspace.dag("tune_model", __doc__, schedule=None, params=form) as dag:

        @task
        def tune() -> Any:
            from clickgate.workflows import tuning  # Optuna is too heavy for every parse of the DAGs

            tuned = workspace.run(tuning.tune, **submitted())
            _log.info("%s", tuned.summary)
            return tuned.model_dump(mode="json")

        tune()
    return dag
