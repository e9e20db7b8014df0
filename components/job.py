"""The name by which the DAGs import a step."""

from clickgate.training.job import Step as Step
