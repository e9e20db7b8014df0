import pytest

from tests.registry.ledgers import add_version


@pytest.fixture
def workspace(make_workspace):
    return make_workspace(entities={})


@pytest.fixture
def version(workspace):
    """`version("pass")` registers a version with that verdict against the champion of the moment."""
    return lambda outcome="pass": add_version(workspace, outcome)
