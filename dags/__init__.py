"""Airflow DAGs and the UI plugin. They declare; the workflows compute."""
