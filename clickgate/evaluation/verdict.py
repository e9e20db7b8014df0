"""What the gate decided, and everything that its report shows."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, model_validator

from clickgate.config.schema import TaskName
from clickgate.config.values import Frozen
from clickgate.evaluation.upgrades import identify_check
from clickgate.objectives import TASKS
from clickgate.objectives.comparing import MEASURE_TITLES, Difference
from clickgate.objectives.metrics import Measures

Outcome = Literal["pass", "fail", "inconclusive"]
Standing = Literal["better", "level", "slightly worse", "worse"]
Role = Literal["challenger", "parent", "champion", "substitute", "anchor", "earlier"]
"""The part that a model plays in a verdict.

`parent` is the challenger before pruning, and `earlier` is the challenger before it caught up on the
validation rows. `substitute` is an earlier champion that stands in for a champion that cannot be compared.
"""
CheckKind = Literal[
    "quality",
    "entropy",
    "base_rate",
    "catching_up",
    "calibration",
    "slices",
    "scores",
    "holdout",
    "size",
    "speed",
    "rivals",
    "empty_fields",
    "new_fields",
    "outcomes",
    "side_tables",
    "earlier_traffic",
    "removed_batch",
]
"""Identifies a check. Code decides on this, and never on a check's `name`, which is its title for people."""


class Check(Frozen):
    kind: CheckKind
    name: str
    outcome: Outcome
    detail: str
    rival: Role | None = None
    """The model that the challenger was compared with or, for `rivals`, could not be compared with."""
    objective: str | None = Field(None, exclude_if=lambda name: name is None)
    """The name of the objective that was checked. It is None for the main one, and for the whole model."""
    difference: Difference | None = None
    rows_needed: int | None = None
    judged: bool = Field(True, exclude_if=bool)
    """False if there were too few events to tell. The check then passes, and says so."""
    held: bool = False
    """The check failed on a suspicion, which a person may clear by an override."""
    columns: tuple[str, ...] = ()
    """The columns under suspicion, together with those that a person has accepted before."""

    _upgrade = model_validator(mode="before")(identify_check)

    @classmethod
    def of(cls, kind: CheckKind, outcome: Outcome, detail: str, **more: Any) -> "Check":
        """A check whose title is its kind in words, unless `more` has a `name`."""
        title = kind.replace("_", " ").capitalize()
        return cls(kind=kind, outcome=outcome, detail=detail, **{"name": title, **more})

    @classmethod
    def holding(cls, kind: CheckKind, detail: str, columns: Iterable[str] = ()) -> "Check":
        """A check that holds the challenger back for a person to decide."""
        return cls.of(kind, "fail", detail, held=True, columns=tuple(columns))

    @property
    def title(self) -> str:
        """Its name, with the further objective that it is about."""
        return f"{self.name} ({self.objective})" if self.objective else self.name

    @property
    def word(self) -> str:
        return "held" if self.held else self.outcome if self.judged else "not judged"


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


class ObjectiveResult(Frozen):
    """How the challenger did on one of several objectives."""

    task: TaskName
    outcome: Literal["pass", "fail", "inconclusive", "not judged"]
    measures: dict[Role, Measures]
    """For an objective that can only follow another, they are of the rows that had that one."""
    gain: Difference | None
    """Its gain over the champion, if that predicts the objective too."""
    standing: Standing | None

    @property
    def metric(self) -> str:
        return TASKS[self.task].metric

    def value(self, role: Role) -> float | None:
        """A model's AUC or RMSE."""
        return getattr(self.measures.get(role), self.metric.lower(), None)


class Verdict(Frozen):
    format: Literal[1] = 1
    outcome: Outcome
    reason: str
    margin: float
    rows_needed: int | None = None
    """About how many more holdout rows would settle an inconclusive verdict."""
    champion: str | None = None
    """The champion at the time. It is among the `entrants` unless it could not be compared."""
    checks: tuple[Check, ...] = ()
    measures: dict[Role, Measures] = {}

    objectives: dict[str, ObjectiveResult] = Field({}, exclude_if=lambda results: not results)
    """With several objectives, each one's result by its name, the main one first."""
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
    """What the challenger loses when each field is shuffled, the greatest loss first."""

    @property
    def standing(self) -> Standing | None:
        """That of the main objective, unless a further one is worse."""
        main = standing(self.checks)
        return "worse" if main and any(one.standing == "worse" for one in self.objectives.values()) else main

    @property
    def compared_with(self) -> str | None:
        """The champion, unless it was left out because it learned from a removed batch."""
        is_left_out = any((check.kind, check.rival) == ("rivals", "champion") for check in self.checks)
        return None if is_left_out else self.champion

    @property
    def gain(self) -> Difference | None:
        """The challenger's gain over the champion on the main objective, if the two were compared."""
        check = against_the_champion(self.checks)
        return check.difference if check else None

    def held_for_removed_batch(self, detail: str) -> "Verdict":
        """This verdict once it is known to rest on a removed batch: it no longer lets the version through."""
        reason = f"{detail} A person may promote it with an override."
        if self.outcome != "pass":
            reason = f"{detail} {self.reason}"
        checks = (Check.holding("removed_batch", detail), *self.checks)
        return self.model_copy(
            update={"outcome": "fail", "reason": reason, "rows_needed": None, "checks": checks}
        )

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
        """The verdict as Markdown that also reads well as plain text."""
        lines = [f"**{self.word.capitalize()}.** {self.reason}", ""]
        if self.objectives:
            rows = [
                [
                    name,
                    one.metric,
                    _figure(one.value("challenger")),
                    _figure(one.value("champion")),
                    one.standing or "-",
                    one.outcome,
                ]
                for name, one in self.objectives.items()
            ]
            lines += [
                *_table(["Objective", "Measure", "Challenger", "Champion", "Standing", "Outcome"], rows),
                "",
            ]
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


def standing(checks: Sequence[Check], objective: str | None = None) -> Standing | None:
    """How the challenger stands against the champion. It is level while the interval holds zero."""
    check = against_the_champion(checks, objective)
    if check is None or check.difference is None:
        return None
    if check.difference.high < 0:
        return "slightly worse" if check.outcome == "pass" else "worse"
    return "better" if check.difference.low > 0 else "level"


def against_the_champion(checks: Sequence[Check], objective: str | None = None) -> Check | None:
    """An objective's comparison with the champion, unless the verdict rests on a removed batch."""
    if any(check.kind == "removed_batch" for check in checks):
        return None
    return next(
        (c for c in checks if (c.kind, c.rival, c.objective) == ("quality", "champion", objective)), None
    )


def listed(names: Sequence[str]) -> str:
    """Name some fields within a sentence, as in `fields 'a', 'b'`."""
    return f"{'fields' if names[1:] else 'field'} {', '.join(map(repr, names))}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
