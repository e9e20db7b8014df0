import pytest

from tests.labels.world import workspace_at
from tests.monitoring.conftest import launched, make_world, world  # noqa: F401


@pytest.fixture
def unchecked(monkeypatch):
    """Great Expectations takes most of a small file's time, and has no part in the join."""
    monkeypatch.setattr("clickgate.logs.checks._validate", lambda *_: [])


@pytest.fixture
def workspace(tmp_path, unchecked):
    return workspace_at(tmp_path)
