"""How long stored things are kept. Only `clickgate clean` removes anything; `null` keeps for ever."""

from datetime import timedelta

from pydantic import PositiveInt

from clickgate.config.values import Duration, Frozen


class Retention(Frozen):
    logs: Duration | None = None
    """Counted back from the newest stored row."""
    predictions: Duration | None = timedelta(days=90)
    """The prediction log and feedback."""
    quarantine: Duration | None = timedelta(days=30)
    """Kept originals and bad rows. A file that was quarantined whole stays until it is resolved."""
    versions: PositiveInt | None = 20
    """How many of the newest versions keep their files."""
    rollbacks: PositiveInt = 3
    """How many earlier champions keep theirs, however old."""
