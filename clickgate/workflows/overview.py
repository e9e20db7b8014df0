"""A workspace at a glance: its health, what serves, what waits for a person, and each version's standing."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from clickgate.errors import InputError
from clickgate.health import following, history
from clickgate.health.experiment.period import latest_period
from clickgate.health.following import Following
from clickgate.health.readings import JudgedWindow
from clickgate.health.standing import Health, health
from clickgate.health.window_state import judge_window
from clickgate.ingestion.checks import attention
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.files.unfinished import UnfinishedFile
from clickgate.ingestion.stored import topics
from clickgate.labels import summary
from clickgate.objectives.comparing import Difference
from clickgate.registry import changes, deployments, promotion, questions, verdicts, versions
from clickgate.registry.questions import Question
from clickgate.storage.batches import Batch
from clickgate.workflows import undoing
from clickgate.workflows.calling import workflow
from clickgate.workflows.status import Serving, removal_marks
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class VersionStanding:
    """A version, and where it stands today."""

    version: versions.Version
    judged: verdicts.StoredVerdict | None
    role: str | None
    rejection: deployments.Deployment | None
    removed: str | None
    """Says which removed batches it learned from or was judged on."""
    returning: undoing.Choice | None
    """What a return to it would do, if it is an earlier champion."""

    @property
    def gain(self) -> Difference | None:
        """Its gain over the champion of its verdict, measured on the same rows."""
        return self.judged.verdict.gain if self.judged else None


@dataclass(frozen=True)
class Overview:
    health: Health
    serving: Serving
    experiment_of: str | None
    """The running canary, or else the last one if the champion has not changed since it ended."""
    undoable: tuple[undoing.Choice, ...]
    candidate: verdicts.StoredVerdict | None
    """The newest version's verdict, if it passed or is held and nobody has decided on it."""
    removed: dict[str, str]
    """For the served versions and the candidate, which removed batches each rests on, if any."""
    questions: list[Question]
    """The promotions that were put to a person and can still be answered."""
    quarantined: list[Batch]
    unfinished_files: list[UnfinishedFile]
    """The files that ingest has left alone, because they are cut off or still being written."""
    unfinished_erasures: int
    join_problems: list[str]
    """What keeps impressions from being joined to their clicks, where the two come in separate files."""
    following: Following | None
    positions: list[topics.Position]
    kafka_problems: list[str]


@dataclass(frozen=True)
class ServingChange:
    """A promotion, rollback or withdrawal, as a chart marks it."""

    time: datetime
    action: str
    text: str


@dataclass(frozen=True)
class Trends:
    """What the charts of one period show. Both lists begin with the oldest."""

    health: Health
    windows: list[JudgedWindow]
    """They follow each other without gaps. A version that served nothing in one has no reading there."""
    promotions: list[ServingChange]


@workflow
def overview(workspace: Workspace) -> Overview:
    offered, streams = undoing.choices(workspace), summary.current(workspace.storage, workspace.config)
    serving, candidate = offered.serving, _candidate(workspace)
    shown = (serving.champion, serving.canary, serving.shadow, candidate and candidate.version)
    return Overview(
        health=health(workspace.storage, workspace.config),
        serving=serving,
        experiment_of=_canary_to_show(workspace),
        undoable=offered.choices,
        candidate=candidate,
        removed={name: text for name, text in removal_marks(workspace).items() if name in shown},
        questions=questions.still_open(workspace.ledger),
        quarantined=attention.waiting(workspace.ledger),
        unfinished_files=attention.unfinished(workspace.ledger),
        unfinished_erasures=sum(not erasure.finished for erasure in erasures.every(workspace.ledger)),
        join_problems=streams.problems if streams else [],
        following=following.current(workspace.storage),
        positions=topics.positions(workspace.ledger, workspace.config),
        kafka_problems=topics.problems(workspace.storage, workspace.config),
    )


@workflow
def standings(workspace: Workspace, limit: int) -> list[VersionStanding]:
    """The newest versions and those that are served, newest first."""
    state, rejections = deployments.current(workspace.ledger).state, changes.rejections(workspace.ledger)
    earlier, marked = set(promotion.earlier_champions(workspace.ledger)), removal_marks(workspace)
    return [
        VersionStanding(
            version=version,
            judged=verdicts.latest(workspace.ledger, version.name),
            role=state.role_of(version.name),
            rejection=rejections.get(version.name),
            removed=marked.get(version.name),
            returning=undoing.returning(workspace, version.name) if version.name in earlier else None,
        )
        for place, version in enumerate(reversed(versions.every(workspace.ledger)))
        if place < limit or state.role_of(version.name)
    ]


@workflow
def current_health(workspace: Workspace) -> Health:
    return health(workspace.storage, workspace.config)


@workflow
def watched(workspace: Workspace, period: timedelta | None = None) -> Trends:
    """The windows and changes of the `period` that ends with the last closed window, or of all kept."""
    limit = period // workspace.config.monitoring.window + 1 if period else None
    windows = history.recent(workspace.ledger, limit)
    if period:
        windows = [one for one in windows if one.end > windows[-1].end - period]
    moves = [change for change in changes.every(workspace.ledger) if change.moves_traffic and windows]
    promotions = [
        ServingChange(time, change.deployment.action, change.text)
        for change in moves
        if (time := change.deployment.created) and time >= windows[0].start
    ]
    judged = [judge_window(one, workspace.config) for one in windows]
    return Trends(health(workspace.storage, workspace.config), judged, promotions)


@workflow
def window(workspace: Workspace, end: datetime) -> JudgedWindow:
    found = history.ending_at(workspace.ledger, end)
    if found is None:
        raise InputError(
            f"No window that ends at {end:%F %R} UTC is kept. If it is not older than monitoring.history, "
            "Evidently's dashboard may have its report."
        )
    return judge_window(found, workspace.config)


def _canary_to_show(workspace: Workspace) -> str | None:
    made = deployments.history(workspace.ledger)
    period = latest_period(made)
    if period is None:
        return None
    since = (change for change in made if period.ended_by and change.number >= period.ended_by.number)
    return period.canary if all(change.state.champion == period.champion for change in since) else None


def _candidate(workspace: Workspace) -> verdicts.StoredVerdict | None:
    known, made = versions.every(workspace.ledger), changes.every(workspace.ledger)
    if not known or known[-1].cleared or any(change.version == known[-1].name for change in made):
        return None
    judged = verdicts.latest(workspace.ledger, known[-1].name)
    return judged if judged and judged.verdict.word in ("pass", "held") else None
