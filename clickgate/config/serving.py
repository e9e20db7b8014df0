"""The service's limits and behaviour."""

from clickgate.config.values import Frozen


class Serving(Frozen):
    port: int = 3000
