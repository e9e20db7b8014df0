import pytest

from tests.health.world import World


@pytest.fixture
def make_world(make_workspace):
    return lambda **settings: World(make_workspace, **settings)


@pytest.fixture(scope="session")
def launched(make_workspace):
    return World(make_workspace)


@pytest.fixture
def world(launched, tmp_path):
    return launched.copy(tmp_path / "workspace")
