"""What is served, which versions there are, and who changed what."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import PlainSerializer

from clickgate.config.values import Frozen
from clickgate.registry import deployments, verdicts, versions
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
        return cls(**state.model_dump(exclude={"previous"}), **more)

    @property
    def summary(self) -> str:
        parts = [
            f"Champion: {self.champion or 'none'}",
            self.canary and f"canary: {self.canary} on {self.canary_share:.0%}",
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


class Status(Serving):
    versions: tuple[VersionSummary, ...]
    """Oldest first."""


class Change(Serving):
    """One action, and what was served after it."""

    time: _SpacedTime
    action: str
    actor: str
    reason: str


@workflow
def status(workspace: Workspace) -> Status:
    """What is served, and every version with its verdict."""
    listed = [_summary(workspace, version) for version in versions.every(workspace)]
    return Status.of(deployments.current(workspace).state, versions=listed)


@workflow
def history(workspace: Workspace) -> list[Change]:
    """Every change to what is served, oldest first."""
    return [
        Change.of(made.state, time=made.created, action=made.action, actor=made.actor, reason=made.reason)
        for made in deployments.history(workspace)
    ]


def _summary(workspace: Workspace, version: versions.Version) -> VersionSummary:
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
    )
