"""The workspace that a release wrote, and what today's code makes of it."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.release import tour

LEDGER_REVISIONS = {"8b68a37": "0001", "e266d6c": "0002"}


@pytest.fixture(scope="module", params=list(LEDGER_REVISIONS))
def release(request, tmp_path_factory):
    folder = Path(__file__).parent / request.param

    def unpack():
        target = tmp_path_factory.mktemp("released")
        with tarfile.open(folder / "workspace.tar.xz") as archive:
            archive.extractall(target, filter="data")
        return tour.Commands(target / "workspace")

    recorded = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("scores", "offered")}
    shown = set((folder / "shown.txt").read_text().split())
    return SimpleNamespace(unpack=unpack, shown=shown, revision=LEDGER_REVISIONS[request.param], **recorded)
