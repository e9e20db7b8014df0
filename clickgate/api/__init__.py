"""What `import clickgate` offers beside the workflows: scoring, and the DAGs for an Airflow."""
