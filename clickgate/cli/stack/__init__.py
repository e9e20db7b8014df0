"""`up` and `demo`: Airflow, the service and the dashboards, run together."""
