"""A workspace at a glance: its health, what serves, what waits for a person, and each version's standing."""

from dataclasses import dataclass
from datetime import datetime

from clickgate.errors import InputError
from clickgate.evaluation.verdict import Difference
from clickgate.health import history
from clickgate.health.readings import Window
from clickgate.health.standing import Health, health
from clickgate.ingest.checks import attention
from clickgate.ingest.stored import erasures
from clickgate.labels import summary
from clickgate.registry import changes, deployments, promotion, questions, verdicts, versions
from clickgate.registry.questions import Question
from clickgate.storage.batches import Batch
from clickgate.workflows import undoing
from clickgate.workflows.calling import workflow
from clickgate.workflows.status import Serving
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class Standing:
    """A version, and where it stands today."""

    version: versions.Version
    judged: verdicts.Judged | None
    role: str | None
    rejection: deployments.Deployment | None
    returning: undoing.Choice | None
    """If it is an earlier champion."""

    @property
    def gain(self) -> Difference | None:
        """Over its verdict's champion, on the same rows: measures on different holdouts do not compare."""
        checks = self.judged.verdict.checks if self.judged else ()
        return next((c.difference for c in checks if c.name.endswith(" against the champion")), None)


@dataclass(frozen=True)
class Overview:
    health: Health
    serving: Serving
    undoable: tuple[undoing.Choice, ...]
    candidate: verdicts.Judged | None
    """The newest version's verdict, if it passed or is held and nobody has decided on it."""
    questions: list[Question]
    """The promotions that were put to a person and can still be answered."""
    quarantined: list[Batch]
    unfinished_erasures: int
    join_problems: list[str]
    """Where impressions and clicks come in separate files: what keeps them apart."""


@dataclass(frozen=True)
class Watched:
    health: Health
    windows: list[Window]
    """Oldest first."""


@workflow
def overview(workspace: Workspace) -> Overview:
    offered, streams = undoing.choices(workspace), summary.current(workspace.storage, workspace.config)
    return Overview(
        health=health(workspace.storage, workspace.config),
        serving=offered.serving,
        undoable=offered.choices,
        candidate=_candidate(workspace),
        questions=questions.still_open(workspace.ledger),
        quarantined=attention.waiting(workspace.ledger),
        unfinished_erasures=sum(not erasure.finished for erasure in erasures.every(workspace.ledger)),
        join_problems=streams.problems if streams else [],
    )


@workflow
def standings(workspace: Workspace, limit: int) -> list[Standing]:
    """The newest versions and those that are served, newest first."""
    state, rejections = deployments.current(workspace.ledger).state, changes.rejections(workspace.ledger)
    earlier = set(promotion.earlier_champions(workspace.ledger))
    return [
        Standing(
            version=version,
            judged=verdicts.latest(workspace.ledger, version.name),
            role=state.role_of(version.name),
            rejection=rejections.get(version.name),
            returning=undoing.returning(workspace, version.name) if version.name in earlier else None,
        )
        for place, version in enumerate(reversed(versions.every(workspace.ledger)))
        if place < limit or state.role_of(version.name)
    ]


@workflow
def watched(workspace: Workspace, limit: int) -> Watched:
    return Watched(health(workspace.storage, workspace.config), history.recent(workspace.ledger, limit))


@workflow
def window(workspace: Workspace, end: datetime) -> Window:
    found = history.ending_at(workspace.ledger, end)
    if found is None:
        raise InputError(
            f"No window that ends at {end:%F %R} UTC is kept. It is older than monitoring.history, or an "
            "earlier release closed it: then its report is among Evidently's."
        )
    return found


def _candidate(workspace: Workspace) -> verdicts.Judged | None:
    known, made = versions.every(workspace.ledger), changes.every(workspace.ledger)
    if not known or known[-1].cleared or any(change.version == known[-1].name for change in made):
        return None
    judged = verdicts.latest(workspace.ledger, known[-1].name)
    return judged if judged and judged.verdict.word in ("pass", "held") else None
