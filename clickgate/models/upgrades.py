"""Opens what earlier releases stored of a model."""

from clickgate.scoring.file import Tensors

_ADDED_TO_FTRL_STATES = ("unknown", "hashing", "level", "shift")


def ftrl_state(stored: Tensors, blank: Tensors) -> Tensors:
    """An FTRL state with the parts that its release did not keep, as the `blank` machine has them."""
    return {name: blank[name] for name in _ADDED_TO_FTRL_STATES} | dict(stored)
