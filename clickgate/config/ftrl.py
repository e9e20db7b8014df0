"""FM by FTRL-Proximal."""

from clickgate.config.values import Frozen


class Ftrl(Frozen):
    embedding_size: int = 8
