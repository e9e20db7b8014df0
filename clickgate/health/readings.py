"""What monitoring found, as plain values that the ledger keeps and the pages show."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from clickgate.config.values import Frozen
from clickgate.labels.served.outcomes import WindowCounts
from clickgate.objectives.metrics import Measures

AlertKind = Literal[
    "drift", "scores", "auc", "entropy", "calibration",
    "traffic", "clicks", "skew", "freshness", "degraded", "version", "canary", "source",
]  # fmt: skip
LimitName = Literal["scores", "auc", "normalised_entropy", "calibration_low", "calibration_high"]
WindowState = Literal["good", "alerting", "not judged"]
Doubt = Literal["too little traffic", "waiting for clicks", "quality not measured", "no better than chance"]
"""Why a window cannot show that its champion is good, even if it raised no alert."""

RETRAINABLE: frozenset[AlertKind] = frozenset({"drift", "scores", "auc", "entropy", "calibration"})
"""These alerts mean that the world has changed, which a new model could learn. The others are faults."""
NEEDS_LABELS: frozenset[AlertKind] = frozenset({"auc", "entropy", "calibration"})
MIN_CLICKS = 10
"""Quality is not judged on fewer clicks than this, or on fewer non-clicks."""


class Finding(Frozen):
    """Something that is out of line in one version's rows."""

    kind: AlertKind
    column: str | None = None
    """The column, or the further objective, that it is about."""
    detail: str

    @property
    def key(self) -> str:
        """Findings that share this key in successive windows belong to one episode."""
        return f"{self.kind}:{self.column or ''}"


class Alert(Finding):
    """A finding that people are told of, with the version and the window in which it was made."""

    version: str | None
    start: datetime
    end: datetime

    @property
    def text(self) -> str:
        last = f"{self.end:%T}" if self.end.date() == self.start.date() else f"{self.end:%F %T}"
        window = f"{self.start:%F %T}".removesuffix(":00") + " to " + last.removesuffix(":00")
        return f"{self.detail} ({', '.join(filter(None, [self.version, window]))} UTC)"


class ColumnReading(Frozen):
    """How far one column is from the rows that a version was trained on."""

    name: str
    distance: float
    limit: float | None
    """The distance at which it has drifted, or None if its distribution is not judged."""
    reliance: float
    """Its share of how far the scores move when one column at a time is shuffled."""
    missing: float
    unknown: float
    drifted: bool = False
    went_missing: bool = False
    """True if it drifted because rows have lost their values."""


class ObjectiveReading(Frozen):
    """How one further objective did, corrected for the events that were still to come."""

    quality: Measures
    mean_score: float
    limits: dict[LimitName, float] = {}
    """As `Reading.limits`. It is empty if there were too few events to judge."""


class Reading(Frozen):
    """The figures of one version over one window, or over a file."""

    version: str
    role: str
    rows: int
    columns: tuple[ColumnReading, ...] = ()
    """The drifted columns come first, and then those on which the model relies most."""
    score_distance: float | None = None
    mean_score: float | None = None
    degraded: float | None = None
    """The share of rows that were scored without some features."""
    feature_age: float | None = None
    """The age of the freshest tenth of the served features, in seconds."""
    skew: dict[str, float] = {}
    """For each feature, the share of rows that were served another value than training would see."""
    quality: Measures | None = None
    slices: dict[str, Measures] = {}
    objectives: dict[str, ObjectiveReading] = Field({}, exclude_if=lambda readings: not readings)
    """The further objectives, by name."""
    limits: dict[LimitName, float] = {}
    """The value at which each figure raises an alert, noise included. A figure not judged has no entry."""
    findings: tuple[Finding, ...] = ()

    @property
    def drifted(self) -> list[str]:
        return [column.name for column in self.columns if column.drifted]

    @property
    def is_drift_judged(self) -> bool:
        return "scores" in self.limits or any(column.limit is not None for column in self.columns)

    def with_findings(self, findings: Iterable[Finding], **figures: Any) -> "Reading":
        return self.model_copy(update={"findings": (*self.findings, *findings), **figures})


class Window(Frozen):
    """A stretch of served traffic and what was measured on it, as the ledger keeps it."""

    start: datetime
    end: datetime
    tally: WindowCounts
    """How many impressions were served, shown and clicked."""
    readings: tuple[Reading, ...] = ()
    """There is one for each version in each role. That of the champion which served last comes first."""
    provisional: bool = False
    """Its labels look wrong, but feedback has lately come late. It is judged once that delay has passed."""
    min_rows: int | None = None
    """`monitoring.min_rows` when it closed, so that a later edit does not change how it was judged."""
    maturity: dict[str, float] = Field({}, exclude_if=lambda shares: not shares)
    """For each further objective with events, the share of them that had come when it was last measured."""
    withdrawal: Alert | None = None
    """Set if this window completed the evidence on which a canary was withdrawn."""

    @property
    def champion(self) -> Reading | None:
        """The reading of the champion that served last. The window's alerts and state are about it."""
        return next((reading for reading in self.readings[:1] if reading.role == "champion"), None)


class JudgedWindow(Window):
    """A closed window with the one state that every page and command shows for it."""

    min_rows: int
    state: WindowState
    doubt: Doubt | None
    """Why it is not judged. A window that is alerting may have a doubt too."""
    explanation: str
    alerts: tuple[Alert, ...]

    @property
    def headline(self) -> str:
        if self.alerts:
            return f"{len(self.alerts)} alert{'s' * (len(self.alerts) > 1)}"
        return (self.doubt or self.state).capitalize()

    def judged_quality(self, reading: Reading) -> Measures | None:
        return judged_quality(reading, self.min_rows)


class MonitoringRun(Frozen):
    """The result of one monitoring run."""

    health: str
    """The headline of the champion's health. `health_level` and `window_state` are its identifiers."""
    health_level: str
    window_state: WindowState | None
    drifted: list[str]
    reading: Reading | None
    """The champion's reading on the most recent traffic, even if that window is still open."""
    windows: tuple[JudgedWindow, ...]
    """The windows that this run closed."""
    alerts: tuple[Alert, ...]
    """The alerts that this run raised."""
    stored_rows: int
    """How many served impressions became training rows."""
    corrected_labels: int
    """How many stored labels late feedback changed."""
    retrain: bool
    """True if drift or decay has lasted long enough for a new model to learn it."""
    waiting: str | None
    """Why lasting drift has not yet led to retraining."""
    warnings: tuple[str, ...] = ()


def judged_quality(reading: Reading, min_rows: int) -> Measures | None:
    """The reading's quality, or None if it rests on too few labels to be believed."""
    quality = reading.quality
    if quality is None or quality.rows < min_rows:
        return None
    is_enough = quality.clicks is None or min(quality.clicks, quality.rows - quality.clicks) >= MIN_CLICKS
    return quality if is_enough else None


def column_history(windows: Sequence[Window]) -> dict[str, list[ColumnReading]]:
    """Each column's readings in these windows, as their champions saw it."""
    found: dict[str, list[ColumnReading]] = {}
    for column in (one for window in windows for reading in window.readings[:1] for one in reading.columns):
        found.setdefault(column.name, []).append(column)
    return found


def notable_columns(windows: Sequence[Window], count: int) -> list[str]:
    """The columns worth a line in a chart of drift: those that drifted last, then the most relied on."""
    ranks: dict[str, tuple[int, bool, float]] = {}
    for place, window in enumerate(windows, start=1):
        for column in window.readings[0].columns if window.readings else ():
            last_drift, was_judged, _ = ranks.get(column.name, (0, False, 0))
            is_judged = was_judged or column.limit is not None
            ranks[column.name] = (place if column.drifted else last_drift, is_judged, column.reliance)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)[:count]
