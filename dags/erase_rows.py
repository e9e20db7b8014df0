"""Finish the erasures that have been asked for.

Ask for one on the **Erase** page, next to Overview, which then starts this DAG. It has no form, because
Airflow keeps whatever a form was given: the page records only digests of the values, in the ledger.
If a run is cut off, the next one finishes its work.
"""

from typing import Any

from airflow.sdk import DAG, task

from clickgate.dags.forms import submitted
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows import erasing


def build(workspace: AirflowWorkspace) -> DAG:
    with workspace.dag("erase_rows", __doc__, schedule=None) as dag:

        @task
        def erase() -> Any:
            submitted()  # a run that was given values must not succeed as if it had erased them
            erased = workspace.run(erasing.finish)
            return erased.model_dump(mode="json") | {"summary": for_airflow(erased.summary)}

        erase()
    return dag
