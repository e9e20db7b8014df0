"""What monitoring remembers between runs. It is one ledger record, committed with each closed window."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.drift.readings import Alert, Reading
from clickgate.feedback.closing import Tally
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_RECORD = "monitoring"
_KEPT_EVENTS = 100


class Window(Frozen):
    start: datetime
    end: datetime
    tally: Tally
    readings: tuple[Reading, ...] = ()
    """The latest champion's comes first."""


class Episode(Frozen):
    alert: Alert
    """As it was first raised."""
    quiet_windows: int = 0


class Streak(Frozen):
    """Windows in a row in which one champion met drift or decay."""

    version: str
    onset: datetime
    """On the stored log's clock."""
    windows: int = 1


class Evidence(Frozen):
    """Estimates from several windows, each weighted by its rows."""

    rows: float = 0
    total: float = 0
    variance: float = 0


class CanaryRecord(Frozen):
    canary: str
    champion: str
    auc_loss: Evidence = Evidence()
    entropy_rise: Evidence = Evidence()


class Event(Frozen):
    time: datetime
    kind: Literal["alert", "recovery", "retraining", "withdrawal"]
    text: str


class State(Frozen):
    format: Literal[1] = 1
    last_window: Window | None = None
    episodes: dict[str, Episode] = {}
    undelivered: tuple[Alert, ...] = ()
    streak: Streak | None = None
    retrained: datetime | None = None
    waiting: str | None = None
    """Why sustained drift has not yet led to retraining."""
    canary: CanaryRecord | None = None
    events: tuple[Event, ...] = ()

    def but(self, **changes: Any) -> "State":
        return self.model_copy(update=changes)

    def noting(self, *events: Event) -> "State":
        return self.but(events=(*self.events, *events)[-_KEPT_EVENTS:])

    @property
    def health(self) -> str:
        if self.last_window is None:
            return "No window has closed yet"
        count = len(self.episodes)
        return f"{count} open alert{'s' * (count > 1)}" if count else "Healthy"

    def put(self, connection: sa.Connection) -> None:
        put_record(connection, _RECORD, self)

    def save(self, workspace: Workspace) -> "State":
        with workspace.ledger.transaction() as connection:
            self.put(connection)
        return self


def load(workspace: Workspace) -> State:
    return workspace.ledger.record(_RECORD, State) or State()
