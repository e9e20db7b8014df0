import pytest

from tests.health.conftest import launched, make_world, world  # noqa: F401
from tests.labels.world import workspace_at


@pytest.fixture
def unchecked(monkeypatch):
    """Great Expectations takes most of a small file's time, and has no part in the join."""
    monkeypatch.setattr("clickgate.ingestion.checks.suite._validate", lambda *_: [])


@pytest.fixture
def workspace(tmp_path, unchecked):
    return workspace_at(tmp_path)
