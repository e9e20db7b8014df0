"""Forwards to `clickgate.labels`, until its callers import that."""

from clickgate.labels.summary import Joined, current, waiting_by_batch  # noqa: F401
