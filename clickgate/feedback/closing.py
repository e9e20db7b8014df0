"""Forwards to `clickgate.labels`, until its callers import that."""
# ruff: noqa: ANN001, ANN201

from types import SimpleNamespace

from clickgate.labels.served import windows


def cursor(workspace):
    return SimpleNamespace(**dict(windows.cursor(workspace)), waiting=None, last_feedback=0)
