"""Forwards to `clickgate.labels`, until its callers import that."""
