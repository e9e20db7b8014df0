"""What the gate decided, and everything that its report shows."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from clickgate.config.schema import TaskName
from clickgate.config.values import Frozen
from clickgate.objectives.intervals import Estimate
from clickgate.objectives.metrics import Measures

Outcome = Literal["pass", "fail", "inconclusive"]
Standing = Literal["better", "level", "slightly worse", "worse"]
Role = Literal["challenger", "parent", "champion", "anchor", "earlier"]
"""`earlier` is the challenger before it caught up on the validation rows."""
CheckKind = Literal["empty_fields", "new_fields", "outcomes", "side_tables", "earlier_traffic"]
"""The checks that can hold a version."""

MEASURE_TITLES = {
    "auc": "AUC",
    "grouped_auc": "AUC by user",
    "log_loss": "Log loss",
    "normalised_entropy": "Normalised entropy",
    "calibration": "Calibration",
    "rmse": "RMSE",
}


class Difference(Frozen):
    """The challenger's gain over a rival: in AUC, or as the share by which its RMSE is lower."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, estimate: Estimate) -> "Difference":
        """With a two-sided 95% interval."""
        low, high = estimate.interval(1.96)
        return cls(value=estimate.value, low=low, high=high)


class Check(Frozen):
    name: str
    outcome: Outcome
    detail: str
    difference: Difference | None = None
    rows_needed: int | None = None
    held: bool = False
    """It failed on suspicion, which a person may clear by an override."""
    kind: CheckKind | None = None
    columns: tuple[str, ...] = ()
    """Those under suspicion, together with those that a person has accepted before."""

    @classmethod
    def passing(cls, kind: CheckKind, detail: str, columns: Iterable[str] = ()) -> "Check":
        name = kind.replace("_", " ").capitalize()
        return cls(name=name, outcome="pass", detail=detail, kind=kind, columns=tuple(columns))

    @classmethod
    def holding(cls, kind: CheckKind, detail: str, columns: Iterable[str]) -> "Check":
        return cls.passing(kind, detail, columns).model_copy(update={"outcome": "fail", "held": True})

    @property
    def word(self) -> str:
        return "held" if self.held else self.outcome


class SliceResult(Frozen):
    name: str
    measures: Measures
    difference: Difference | None = None
    """None without a rival, or where the slice is too small to judge."""
    failed: bool = False


class CalibrationBin(Frozen):
    predicted: float
    observed: float
    error: float


class Entrant(Frozen):
    name: str
    weight_bytes: int
    microseconds_per_row: float | None


class Verdict(Frozen):
    format: Literal[1] = 1
    outcome: Outcome
    reason: str
    margin: float
    rows_needed: int | None = None
    """About how many more holdout rows would settle an inconclusive verdict."""
    champion: str | None = None
    checks: tuple[Check, ...] = ()
    measures: dict[Role, Measures] = {}

    task: TaskName = "binary"
    by_user: bool = False
    """The champion and the anchor were compared by AUC by user."""
    method: str = "DeLong"
    rows: int = 0
    first_time: datetime | None = None
    last_time: datetime | None = None
    entrants: dict[Role, Entrant] = {}
    slices: tuple[SliceResult, ...] = ()
    calibration: dict[Role, tuple[CalibrationBin, ...]] = {}
    importance: dict[str, Difference] = {}
    """What the challenger loses when each field is shuffled, the most first."""

    @property
    def standing(self) -> Standing | None:
        return standing(self.checks)

    @property
    def word(self) -> str:
        """The outcome, or `held` where only suspicions stand against the challenger."""
        failed = [check for check in self.checks if check.outcome == "fail"]
        return "held" if failed and all(check.held for check in failed) else self.outcome

    @property
    def measure_titles(self) -> dict[str, str]:
        """The measures that some model has a value for."""
        return {
            key: title
            for key, title in MEASURE_TITLES.items()
            if any(getattr(measures, key) is not None for measures in self.measures.values())
        }

    def summary(self) -> str:
        """Markdown that also reads well as plain text."""
        lines = [f"**{self.word.capitalize()}.** {self.reason}", ""]
        if titles := self.measure_titles:
            rows = [
                [self.title(role), *(_figure(getattr(measures, key)) for key in titles)]
                for role, measures in self.measures.items()
            ]
            lines += [*_table(["Model", *titles.values()], rows), ""]
        lines += [f"- {check.word}: {check.name}. {check.detail}" for check in self.checks]
        lines += [
            "",
            f"Judged on {self.rows:,} holdout rows with a margin of {self.margin:g} ({self.method}).",
        ]
        return "\n".join(lines)

    def title(self, role: Role) -> str:
        name = self.entrants[role].name if role in self.entrants else role
        return role if name == role else f"{role} ({name})"


def standing(checks: Sequence[Check]) -> Standing | None:
    """How the challenger stands against the champion. It is level while the interval holds zero."""
    for check in checks:
        if check.difference and check.name.endswith(" against the champion"):
            if check.difference.high < 0:
                return "slightly worse" if check.outcome == "pass" else "worse"
            return "better" if check.difference.low > 0 else "level"
    return None


def listed(names: Sequence[str]) -> str:
    """Such as `fields 'a', 'b'`."""
    return f"{'fields' if names[1:] else 'field'} {', '.join(map(repr, names))}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
