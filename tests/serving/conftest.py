"""Workspaces with a champion."""

import functools
import shutil
from types import SimpleNamespace

import pytest

from clickgate.workflows.workspace import Workspace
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


@pytest.fixture(scope="session")
def make_featured(make_workspace, tmp_path_factory):
    """A copy of a smaller such workspace, which a test may change. With `now`, its clock is simulated."""

    @functools.cache
    def original(now):
        clock = {"clock": "simulated"} if now else {}
        workspace = make_workspace("demo", serving={"store_timeout_ms": 60_000}, **clock)
        if now:
            workspace.storage.set_clock(now)
        return rig.with_features(workspace, rows=500)

    def make(now=None):
        world = original(now)
        root = shutil.copytree(world.workspace.root, tmp_path_factory.mktemp("copy") / "workspace")
        return SimpleNamespace(**vars(world) | {"workspace": Workspace.open(root)})

    return make
