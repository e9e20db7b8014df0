import pytest

from tests import simulated
from tests.models.small import small_config


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return simulated.dataset(tmp_path_factory.mktemp("data"), small_config().log_schema, 12_000)


@pytest.fixture(scope="session")
def later():
    return simulated.stored_rows(small_config().log_schema, 8_000, day=3, days=1)
