"""What is watched, and when it raises an alert."""

from clickgate.config.values import Frozen


class Monitoring(Frozen):
    port: int = 8000
