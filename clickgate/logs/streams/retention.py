"""Forwards to `clickgate.labels`, until its callers import that."""
# ruff: noqa: ANN001, ANN201

from clickgate.labels.retention import forget, with_their_sources  # noqa: F401


def keeps(workspace, feedback):
    return True
