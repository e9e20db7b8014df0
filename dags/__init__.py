"""Airflow DAGs and the UI plugin. They declare; the command line computes."""
