"""The workspace that a release wrote, and what today's code makes of it."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.release import tour


@pytest.fixture(scope="module", params=["8b68a37"])
def release(request, tmp_path_factory):
    folder = Path(__file__).parent / request.param

    def unpack():
        target = tmp_path_factory.mktemp("released")
        with tarfile.open(folder / "workspace.tar.xz") as archive:
            archive.extractall(target, filter="data")
        return tour.Commands(target / "workspace")

    recorded = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("scores", "offered")}
    return SimpleNamespace(unpack=unpack, **recorded)
