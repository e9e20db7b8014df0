"""Forwards to `clickgate.labels`, until its callers import that."""

from clickgate.logs.two_streams import has_two_streams  # noqa: F401
