"""These tests are about what is stored, so they spare Great Expectations."""

import pytest


@pytest.fixture(autouse=True)
def _without_checks(without_checks):
    pass
