"""Workspaces with a champion."""

from types import SimpleNamespace

import pytest

from tests.serving import rig
from tests.simulated import as_stored


@pytest.fixture(scope="session")
def make_plain(make_workspace):
    """A new workspace without entities, so without Feast, and with champion v1."""

    def make(**changes):
        workspace = make_workspace("demo", entities={}, **changes)
        raw = rig.raw_rows(2_000)
        rows = as_stored(raw, workspace.config.log_schema)
        name, model = rig.add_version(workspace, rows)
        rig.deploy(workspace, champion=name)
        return SimpleNamespace(workspace=workspace, raw=raw, rows=rows, model=model)

    return make


@pytest.fixture(scope="session")
def featured(make_workspace):
    """The demo preset with a side table and counts in Feast, and with champion v1. Do not change it."""
    settings = {"store_timeout_ms": 60_000, "preload_entries": 0}  # so that requests read the store
    return rig.with_features(make_workspace("demo", serving=settings))
