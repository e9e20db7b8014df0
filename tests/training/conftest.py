import pytest

from clickgate.runtime.progress import show_progress
from tests.models.conftest import dataset, later

__all__ = ["dataset", "later"]


@pytest.fixture(autouse=True)
def progress_on_standard_error():
    """As at the command line, so that `capsys` reads what the steps log."""
    show_progress()
