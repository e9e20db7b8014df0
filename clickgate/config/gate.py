"""What a challenger must show."""

from clickgate.config.values import Frozen


class Gate(Frozen):
    margin: float = 0.001
