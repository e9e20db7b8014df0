"""What monitoring found: plain values that the ledger keeps and the pages show."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from clickgate.config.values import Frozen
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.objectives.metrics import Measures

AlertKind = Literal[
    "drift", "scores", "auc", "entropy", "calibration",
    "traffic", "clicks", "skew", "freshness", "degraded", "version", "canary",
]  # fmt: skip

RETRAINABLE: frozenset[AlertKind] = frozenset({"drift", "scores", "auc", "entropy", "calibration"})
"""The world has changed, and a new model could learn it. Every other kind is a fault to repair."""
MIN_CLICKS = 10
"""Quality is not judged on fewer clicks, or fewer non-clicks."""
NEEDS_LABELS: frozenset[AlertKind] = frozenset({"auc", "entropy", "calibration"})


class Finding(Frozen):
    kind: AlertKind
    column: str | None = None
    detail: str

    @property
    def key(self) -> str:
        """Findings with one key in successive windows are one episode."""
        return f"{self.kind}:{self.column or ''}"


class Alert(Finding):
    version: str | None
    start: datetime
    end: datetime

    @property
    def text(self) -> str:
        last = f"{self.end:%T}" if self.end.date() == self.start.date() else f"{self.end:%F %T}"
        window = f"{self.start:%F %T}".removesuffix(":00") + " to " + last.removesuffix(":00")
        return f"{self.detail} ({', '.join(filter(None, [self.version, window]))} UTC)"


class ColumnReading(Frozen):
    name: str
    distance: float
    limit: float | None
    """None where the column's distribution is not judged."""
    reliance: float
    missing: float
    unknown: float
    drifted: bool = False
    went_missing: bool = False
    """It drifted because rows have lost their values."""


class Reading(Frozen):
    """One version over one window, or over a file."""

    version: str
    role: str
    rows: int
    columns: tuple[ColumnReading, ...] = ()
    """Drifted columns first; then by how much the model leans on them."""
    score_distance: float | None = None
    mean_score: float | None = None
    degraded: float | None = None
    feature_age: float | None = None
    """In seconds."""
    skew: dict[str, float] = {}
    quality: Measures | None = None
    slices: dict[str, Measures] = {}
    findings: tuple[Finding, ...] = ()

    @property
    def drifted(self) -> list[str]:
        return [column.name for column in self.columns if column.drifted]

    def with_findings(self, findings: Iterable[Finding], **figures: Any) -> "Reading":
        return self.model_copy(update={"findings": (*self.findings, *findings), **figures})


class Window(Frozen):
    start: datetime
    end: datetime
    tally: WindowCounts
    readings: tuple[Reading, ...] = ()
    """One for each version in each role. That of the champion which served last comes first."""
    provisional: bool = False
    """Its labels look wrong, but feedback has lately come late. It is judged once that delay has passed."""


class Monitored(Frozen):
    """The result of one monitoring run."""

    health: str
    drifted: list[str]
    reading: Reading | None
    """The champion's, on the most recent traffic, even if its window is still open."""
    windows: tuple[Window, ...]
    """Those that this run closed."""
    alerts: tuple[Alert, ...]
    stored_rows: int
    corrected_labels: int
    retrain: bool
    waiting: str | None
    """Why lasting drift has not yet led to retraining."""
