"""What monitoring remembers between runs. It is one ledger record, committed with each closed window."""

from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import model_validator

from clickgate.config.values import Frozen
from clickgate.health import upgrades
from clickgate.health.readings import Alert, Window
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

_RECORD = "monitoring"
_KEPT_EVENTS = 100


class Episode(Frozen):
    """An alert that is still open, as it was last raised."""

    alert: Alert
    quiet_windows: int = 0
    """How many windows since then could have raised it and did not."""

    def concerns(self, champion: str) -> bool:
        """Whether it applies to this champion. An unreadable version is a fault whoever the champion is."""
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
    """How much worse than the champion the canary has been, summed over its windows."""

    canary: str
    champion: str
    auc_loss: WeightedSum = WeightedSum()
    entropy_rise: WeightedSum = WeightedSum()
    windows: dict[datetime, tuple[WeightedSum, WeightedSum]] = {}
    """What each window added to those two, by its end, so that corrected labels can take its place."""


class Lateness(Frozen):
    """Much of a window's feedback came `delay` after its end, and until `until` that is expected again."""

    delay: timedelta
    since: datetime
    until: datetime
    was_unnoticed: bool
    """True if no gap in the click stream showed that the feedback was missing."""
    is_habit: bool
    """True if it has happened again, to traffic that was served after it was first seen."""


class Event(Frozen):
    """Something that monitoring found or did, for the timeline."""

    time: datetime
    kind: Literal["alert", "recovery", "retraining", "withdrawal"]
    text: str
    window: datetime | None = None
    """The end of the window that is its evidence."""
    deployment: int | None = None
    """For a withdrawal, the number of that change in the history of deployments."""

    _upgraded = model_validator(mode="before")(upgrades.event_with_window)


class MonitorState(Frozen):
    format: Literal[1] = 1
    last_window: Window | None = None
    episodes: dict[str, Episode] = {}
    """The open alerts, by their keys."""
    undelivered: tuple[Alert, ...] = ()
    """The alerts that the webhook has not taken yet."""
    webhook_paused_until: datetime | None = None
    """The wall time before which the webhook, by Retry-After, asked not to be called."""
    streak: DriftStreak | None = None
    retraining_due: datetime | None = None
    """When retraining fell due, for as long as no training has been asked for or has finished."""
    retrained: datetime | None = None
    """When the cool-down began: a training was asked for, or one that was due finished."""
    waiting: str | None = None
    """Why lasting drift has not yet led to retraining."""
    canary: CanaryEvidence | None = None
    lateness: Lateness | None = None
    events: tuple[Event, ...] = ()

    def but(self, **changes: Any) -> "MonitorState":
        return self.model_copy(update=changes)

    def with_events(self, *events: Event) -> "MonitorState":
        return self.but(events=(*self.events, *events)[-_KEPT_EVENTS:])

    def put(self, transaction: Transaction) -> None:
        records.put(transaction, _RECORD, self)

    def save(self, ledger: Ledger) -> "MonitorState":
        with ledger.transaction() as transaction:
            self.put(transaction)
        return self


def load_state(ledger: Ledger) -> MonitorState:
    return ledger.record(_RECORD, MonitorState) or MonitorState()
