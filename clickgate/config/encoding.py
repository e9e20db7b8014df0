"""How raw values become feature ids."""

from clickgate.config.values import Frozen


class Encoding(Frozen):
    min_count: int | None = None
