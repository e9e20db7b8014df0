"""A modeller's experiments. They use the pipeline's steps, register nothing and never read the holdout."""
