import pytest

from tests.monitoring.world import World


@pytest.fixture
def make_world(make_workspace):
    return lambda **settings: World(make_workspace, **settings)


@pytest.fixture
def world(make_world):
    return make_world()
