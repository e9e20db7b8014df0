"""One function for each thing that a user does. The command line, the DAGs and Python all call these."""
