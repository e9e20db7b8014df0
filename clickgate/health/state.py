"""What monitoring remembers between runs. It is one ledger record, committed with each closed window."""

from datetime import datetime, timedelta
from typing import Any, Literal

from clickgate.config.values import Frozen
from clickgate.health.readings import Alert, Window
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

_RECORD = "monitoring"
_KEPT_EVENTS = 100


class Episode(Frozen):
    """An alert that is still open, as it was last raised."""

    alert: Alert
    quiet_windows: int = 0

    def concerns(self, champion: str) -> bool:
        """What was found of one champion says nothing of another. An unreadable version stays a fault."""
        return self.alert.version in (None, champion) or self.alert.kind == "version"


class DriftStreak(Frozen):
    """Consecutive windows in which one champion showed drift or a loss of quality."""

    version: str
    onset: datetime
    """When the first window began, as a `_time` of the stored log."""
    windows: int = 1


class WeightedSum(Frozen):
    """Estimates from several windows, each weighted by its rows."""

    rows: float = 0
    total: float = 0
    variance: float = 0

    @classmethod
    def of(cls, value: float, error: float, rows: int) -> "WeightedSum":
        return cls(rows=rows, total=rows * value, variance=(rows * error) ** 2)

    def replacing(self, old: "WeightedSum", new: "WeightedSum") -> "WeightedSum":
        return WeightedSum(**{name: value - getattr(old, name) + getattr(new, name) for name, value in self})


class CanaryEvidence(Frozen):
    canary: str
    champion: str
    auc_loss: WeightedSum = WeightedSum()
    entropy_rise: WeightedSum = WeightedSum()
    windows: dict[datetime, tuple[WeightedSum, WeightedSum]] = {}
    """What each window added to those two, by its end, so that corrected labels can take its place."""


class Lateness(Frozen):
    """Much of some window's feedback came `delay` after its end. Up to `until` that is expected again."""

    delay: timedelta
    since: datetime
    until: datetime
    was_unnoticed: bool
    """No gap showed that it was missing."""
    is_habit: bool
    """It has happened again, to traffic that was served after it was first seen."""


class Event(Frozen):
    time: datetime
    kind: Literal["alert", "recovery", "retraining", "withdrawal"]
    text: str


class MonitorState(Frozen):
    format: Literal[1] = 1
    last_window: Window | None = None
    episodes: dict[str, Episode] = {}
    undelivered: tuple[Alert, ...] = ()
    webhook_paused_until: datetime | None = None
    """On the wall clock, as its Retry-After asked."""
    streak: DriftStreak | None = None
    retrained: datetime | None = None
    waiting: str | None = None
    """Why sustained drift has not yet led to retraining."""
    canary: CanaryEvidence | None = None
    lateness: Lateness | None = None
    events: tuple[Event, ...] = ()

    def but(self, **changes: Any) -> "MonitorState":
        return self.model_copy(update=changes)

    def with_events(self, *events: Event) -> "MonitorState":
        return self.but(events=(*self.events, *events)[-_KEPT_EVENTS:])

    def put(self, connection: Transaction) -> None:
        records.put(connection, _RECORD, self)

    def save(self, ledger: Ledger) -> "MonitorState":
        with ledger.transaction() as connection:
            self.put(connection)
        return self


def load_state(ledger: Ledger) -> MonitorState:
    return ledger.record(_RECORD, MonitorState) or MonitorState()
