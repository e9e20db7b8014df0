"""What is served, which versions there are, and who changed what."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import PlainSerializer

from clickgate.config.changes import differences
from clickgate.config.values import Frozen
from clickgate.health.standing import Health, health
from clickgate.labels import summary as joining
from clickgate.registry import changes, deployments, verdicts, versions
from clickgate.storage.manifest import Lineage
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl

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
    auc: float | None = None
    rmse: float | None = None
    """These two are from its own holdout, so only `gain` compares it with another version."""
    gain: float | None = None
    """Over `compared_with`, on the same rows."""
    changed: dict[str, str] = {}
    """From the version before: settings by their dotted names, `rows` and `code`."""


class Status(Serving):
    versions: tuple[VersionSummary, ...]
    """Oldest first."""
    health: Health
    streams: joining.Streams | None = None
    """Where impressions and clicks come in separate files: how their join stands."""

    @property
    def table(self) -> "pl.DataFrame":
        """One row a version."""
        import polars as pl

        rows = [
            one.model_dump(exclude={"sparsity"}) | {"changed": "; ".join(map(": ".join, one.changed.items()))}
            for one in self.versions
        ]
        return pl.DataFrame(rows, infer_schema_length=None)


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
    rejections = changes.rejections(workspace.ledger)
    every = versions.every(workspace.ledger)
    listed = [
        _summary(workspace, found, before, rejections.get(found.name))
        for before, found in zip([None, *every], every, strict=False)
    ]
    return Status.of(
        deployments.current(workspace.ledger).state,
        versions=listed,
        health=health(workspace.storage, workspace.config),
        streams=joining.current(workspace.storage, workspace.config),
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
        for change in changes.every(workspace.ledger)
    ]


def _summary(
    workspace: Workspace,
    version: versions.Version,
    before: versions.Version | None,
    rejection: deployments.Deployment | None,
) -> VersionSummary:
    judged = verdicts.latest(workspace.ledger, version.name)
    measures, checks = (
        (judged.body.get("measures", {}), judged.body.get("checks", ())) if judged else ({}, ())
    )
    gains = (c.get("difference") or {} for c in checks if c["name"].endswith(" against the champion"))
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
        **{name: measures.get("challenger", {}).get(name) for name in ("auc", "rmse")},
        gain=next(gains, {}).get("value"),
        changed=_changed(before.manifest.lineage, version.manifest.lineage) if before else {},
    )


def _changed(before: Lineage, after: Lineage) -> dict[str, str]:
    def as_configured(lineage: Lineage) -> dict[str, Any]:
        schema = lineage.settings.get("log_schema", {})
        derived = {name: one["sql"] for name, one in schema.get("derived", {}).items()}
        own = {key: schema.get(key) for key in ("task", "columns", "entities")}
        return lineage.settings | own | {"derived": derived, "log_schema": None}

    old, new = as_configured(before), as_configured(after)
    # A section that only one of them has belongs to its family, or to its release.
    found = differences(*({key: one[key] for key in old if key in new} for one in (old, new)))
    if None not in (before.fitted_rows, after.fitted_rows) and before.fitted_rows != after.fitted_rows:
        found["rows"] = f"{before.fitted_rows:,} → {after.fitted_rows:,}"
    return found | ({"code": "changed"} if before.code_version != after.code_version else {})
