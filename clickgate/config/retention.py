"""The `retention` section of the settings."""

from datetime import timedelta

from pydantic import PositiveInt

from clickgate.config.values import Duration, Frozen


class Retention(Frozen):
    """How long stored things are kept. `clickgate clean` applies these, and `null` keeps for ever."""

    logs: Duration | None = None
    """Partitions are cleared once they are this much, plus the longest window of counts, older than the
    newest row. Side tables stay, and so do partitions that a running FTRL learner has not learned.
    """
    predictions: Duration | None = timedelta(days=90)
    """How long the prediction log, served impressions and their feedback are kept. Traffic that `monitor` has
    not joined stays.
    """
    quarantine: Duration | None = timedelta(days=30)
    """How long kept originals and bad rows stay. A file that was quarantined whole stays until it is
    replayed, dismissed or followed by a mended one. Reports are never cleared.
    """
    versions: PositiveInt | None = 20
    """This many of the newest versions keep their files and Bentos. The champion, the shadow, the canary, the
    gate's anchor and pinned Bentos always stay, as do all verdicts and the history.
    """
    rollbacks: PositiveInt = 3
    """This many earlier champions keep their files too, however old they are."""
