"""The pages of every workspace in `CLICKGATE_WORKSPACES`, in Airflow's navigation."""

from clickgate import airflow_plugin

ClickgatePlugin = airflow_plugin()
