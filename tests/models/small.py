"""Settings under which a model trains in a second."""

from clickgate.config.loading import override
from tests.simulated import plain_config

_SMALL = {
    "training": {"hidden": [48, 32], "cin": [8, 6], "embedding_size": 6, "epochs": 3, "batch_size": 256},
    "pruning": {"epochs": 4},
    "gate": {"margin": 0.005},
}


def small_config(**changes):
    return override(plain_config(**_SMALL), changes)
