"""The pages that the plugin adds to Airflow. They show what workflows return, and act by starting DAGs."""
