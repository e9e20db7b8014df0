"""A training run: its job, data set and steps; the online learner; and trials of other settings."""
