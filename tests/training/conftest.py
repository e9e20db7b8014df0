from tests.models.conftest import dataset, later

__all__ = ["dataset", "later"]
