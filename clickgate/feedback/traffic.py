"""Forwards to `clickgate.labels`, until its callers import that."""

from clickgate.labels.gaps import EPOCH  # noqa: F401
