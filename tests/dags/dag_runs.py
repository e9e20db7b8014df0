"""Runs DAGs by Airflow's own `dag.test()`, in another process."""

import json
import os
import subprocess
import sys

DAG_FILE = "from clickgate import airflow_dags\nglobals().update(airflow_dags({!r}))\n"
RUN = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

bag, found = DagBag(sys.argv[1]), []
for name in sys.argv[2:]:
    run = bag.dags[name].test()
    with create_session() as session:
        returned = session.query(XComModel).filter_by(run_id=run.run_id, key="return_value")
        found.append({
            "state": run.state,
            "tasks": {task.task_id: task.state for task in run.get_task_instances()},
            "results": {xcom.task_id: XComModel.deserialize_value(xcom) for xcom in returned},
        })
open("runs.json", "w").write(json.dumps(found))
"""


def runner(home):
    """Gives `run(workspace, *names)`. `before` is Python that runs first."""
    (home / "dags").mkdir()
    settings = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    }

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=home, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(workspace, *names, before=""):
        (home / "dags" / "ours.py").write_text(DAG_FILE.format(str(workspace.root)))
        log = python("-c", before + RUN, home / "dags", *names)
        return json.loads((home / "runs.json").read_text()), log

    python("-m", "airflow", "db", "migrate")
    return run
