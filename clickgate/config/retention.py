"""How long stored things are kept."""

from clickgate.config.values import Frozen


class Retention(Frozen):
    versions: int | None = None
