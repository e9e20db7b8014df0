"""The one file that Airflow parses: the DAGs of every workspace in `CLICKGATE_WORKSPACES`."""

from clickgate import airflow_dags

globals().update(airflow_dags())
