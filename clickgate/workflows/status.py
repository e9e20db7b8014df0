"""What is served, which versions there are, and who changed what."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import PlainSerializer

from clickgate.config.values import Frozen
from clickgate.drift.health import Health, health
from clickgate.logs.streams import summary as joining
from clickgate.registry import changes, deployments, verdicts, versions
from clickgate.storage.workspace import Workspace
from clickgate.workflows.calling import workflow

_SpacedTime = Annotated[datetime, PlainSerializer(str, when_used="json")]
"""In JSON as `2026-03-01 12:00:00+00:00`, which is what scripts have been reading."""


class Serving(Frozen):
    champion: str | None
    shadow: str | None
    canary: str | None
    canary_share: float
    frozen: bool
    """Automatic promotion is paused."""

    @classmethod
    def of(cls, state: deployments.State, **more: Any) -> Self:
        return cls(**state.model_dump(exclude={"previous", "rejected"}), **more)

    @property
    def summary(self) -> str:
        parts = [
            f"Champion: {self.champion or 'none'}",
            self.canary and f"canary: {self.canary} on {changes.percent(self.canary_share)}",
            self.shadow and f"shadow: {self.shadow}",
            "automatic promotion is paused" if self.frozen else None,
        ]
        return "; ".join(filter(None, parts))


class VersionSummary(Frozen):
    version: str
    model: str
    sparsity: dict[str, float]
    created: _SpacedTime
    verdict: str | None
    reason: str | None
    compared_with: str | None
    cleared: bool
    """Retention has removed its files."""
    rejected: str | None
    """Who turned it down, and why."""


class Status(Serving):
    versions: tuple[VersionSummary, ...]
    """Oldest first."""
    health: Health
    streams: joining.Streams | None = None
    """Where impressions and clicks come in separate files: how their join stands."""


class Change(Serving):
    """One action, and what was served after it."""

    time: _SpacedTime
    action: str
    actor: str
    reason: str
    version: str | None
    """The one that it concerned."""
    text: str


@workflow
def status(workspace: Workspace) -> Status:
    """What is served, how it is doing, and every version with its verdict."""
    rejections = changes.rejections(workspace)
    listed = [_summary(workspace, found, rejections.get(found.name)) for found in versions.every(workspace)]
    return Status.of(
        deployments.current(workspace).state,
        versions=listed,
        health=health(workspace),
        streams=joining.current(workspace),
    )


@workflow
def history(workspace: Workspace) -> list[Change]:
    """Every change to what is served, and every rejection, oldest first."""
    return [
        Change.of(
            change.deployment.state,
            time=change.deployment.created,
            action=change.deployment.action,
            actor=change.deployment.actor,
            reason=change.deployment.reason,
            version=change.version,
            text=change.text,
        )
        for change in changes.every(workspace)
    ]


def _summary(
    workspace: Workspace, version: versions.Version, rejection: deployments.Deployment | None
) -> VersionSummary:
    judged = verdicts.latest(workspace, version.name)
    return VersionSummary(
        version=version.name,
        model=version.manifest.family,
        sparsity=version.manifest.sparsity,
        created=version.created,
        verdict=judged.outcome if judged else None,
        reason=judged.reason if judged else None,
        compared_with=judged.champion if judged else None,
        cleared=version.cleared,
        rejected=rejection.signature if rejection else None,
    )
