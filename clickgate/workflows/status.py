"""What is served, which versions there are, and who changed what."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from clickgate.config.changes import differences
from clickgate.config.values import Frozen
from clickgate.health import following
from clickgate.health.following import Following
from clickgate.health.standing import Health, health
from clickgate.ingestion.stored import topics
from clickgate.labels import summary as joining
from clickgate.registry import changes, deployments, marks, verdicts, versions
from clickgate.storage.manifest import Lineage
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl


class Serving(Frozen):
    """The versions that are served, each in its role."""

    champion: str | None
    shadow: str | None
    canary: str | None
    canary_share: float
    canary_rank_by: str | None = Field(None, exclude_if=lambda text: text is None)
    """What the canary ranks by, if not by the setting `rank_by`."""
    frozen: bool
    """True while automatic promotion is paused."""
    updates_approved: bool = Field(False, exclude_if=lambda approved: not approved)
    """True if a person has allowed `follow` to serve the champion's updates."""

    @classmethod
    def of(cls, state: deployments.State, **more: Any) -> Self:
        return cls(**state.model_dump(exclude={"previous", "rejected"}), **more)

    @property
    def summary(self) -> str:
        parts = [
            f"Champion: {self.champion or 'none'}",
            self.canary and f"canary: {self.canary} on {changes.percent(self.canary_share)}",
            self.canary_rank_by and f"it ranks by {self.canary_rank_by}",
            self.shadow and f"shadow: {self.shadow}",
            "updates are approved" if self.updates_approved else None,
            "automatic promotion is paused" if self.frozen else None,
        ]
        return "; ".join(filter(None, parts))


class VersionSummary(Frozen):
    """One version with its latest verdict."""

    version: str
    model: str
    sparsity: dict[str, float]
    created: datetime
    verdict: str | None
    reason: str | None
    compared_with: str | None
    cleared: bool
    """True if retention has removed its files."""
    rejected: str | None
    """Who turned it down, and why."""
    removed: str | None = None
    """Says which removed batches it learned from or was judged on."""
    auc: float | None = None
    rmse: float | None = None
    """`auc` and `rmse` are from its own holdout, so only `gain` compares it with another version."""
    gain: float | None = None
    """Its gain over `compared_with`, measured on the same rows."""
    changed: dict[str, str] = {}
    """What changed from the version before: settings by their dotted names, `rows` and `code`."""


class Status(Serving):
    """What is served, how healthy the champion is, and every version."""

    versions: tuple[VersionSummary, ...]
    """Every version, oldest first."""
    health: Health
    streams: joining.Streams | None = None
    """How the join of impressions to clicks stands, where the two come in separate files."""
    following: Following | None = None
    """How `follow` and the champion's updates stand, if it has ever run."""
    kafka: tuple[str, ...] = ()
    """Sentences on each topic's lag, and on anything there that needs a person."""

    @property
    def table(self) -> "pl.DataFrame":
        """The versions as a data frame, with one row for each."""
        import polars as pl

        rows = [
            one.model_dump(exclude={"sparsity"}) | {"changed": "; ".join(map(": ".join, one.changed.items()))}
            for one in self.versions
        ]
        return pl.DataFrame(rows, infer_schema_length=None)


class Change(Serving):
    """One action, and what was served after it."""

    time: datetime
    action: str
    actor: str
    reason: str
    version: str | None
    """The version that the action concerned."""
    text: str


@workflow
def status(workspace: Workspace) -> Status:
    """What is served, how it is doing, and every version with its verdict.

    >>> clickgate.status("ads").champion
    'v1'
    """
    rejections, marked = changes.rejections(workspace.ledger), removal_marks(workspace)
    every = versions.every(workspace.ledger)
    listed = [
        _summary(workspace, found, before, rejections.get(found.name), marked.get(found.name))
        for before, found in zip([None, *every], every, strict=False)
    ]
    return Status.of(
        deployments.current(workspace.ledger).state,
        versions=listed,
        health=health(workspace.storage, workspace.config),
        streams=joining.current(workspace.storage, workspace.config),
        following=following.current(workspace.storage),
        kafka=(
            *(one.summary for one in topics.positions(workspace.ledger, workspace.config)),
            *topics.problems(workspace.storage, workspace.config),
        ),
    )


@workflow
def history(workspace: Workspace) -> list[Change]:
    """Every change to what is served, and every rejection, oldest first.

    >>> [change.champion for change in clickgate.history("ads")]
    ['v1']
    """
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


def removal_marks(workspace: Workspace) -> dict[str, str]:
    """For each version that a removed batch has touched, the sentences that say so."""
    every = marks.every(workspace.ledger)
    names = dict.fromkeys(mark.version for mark in every)
    return {name: marks.in_words([mark for mark in every if mark.version == name]) for name in names}


def _summary(
    workspace: Workspace,
    version: versions.Version,
    before: versions.Version | None,
    rejection: deployments.Deployment | None,
    removed: str | None,
) -> VersionSummary:
    judged = verdicts.latest(workspace.ledger, version.name)
    own, gain = (judged.verdict.measures.get("challenger"), judged.verdict.gain) if judged else (None, None)
    return VersionSummary(
        version=version.name,
        model=version.manifest.family,
        sparsity=version.manifest.sparsity,
        created=version.created,
        verdict=judged.outcome if judged else None,
        reason=judged.reason if judged else None,
        compared_with=judged.verdict.compared_with if judged else None,
        cleared=version.cleared,
        rejected=rejection.signature if rejection else None,
        removed=removed,
        auc=own.auc if own else None,
        rmse=own.rmse if own else None,
        gain=gain.value if gain else None,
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
