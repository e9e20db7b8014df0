"""How far a model is pruned."""

from clickgate.config.values import Frozen


class Pruning(Frozen):
    profile: str = "latency"
