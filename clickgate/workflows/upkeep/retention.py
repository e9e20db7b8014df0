"""Finds what the `retention` settings no longer keep. Each look-up goes by an index, and changes nothing."""

from datetime import UTC, datetime, timedelta

from clickgate.features.views import views
from clickgate.ingestion.checks import attention
from clickgate.labels import retention as labels
from clickgate.registry import deployments, versions
from clickgate.storage import batches, extents, partitions, version_rows
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace


def old_logs(workspace: Workspace) -> list[Partition]:
    config = workspace.config
    if config.retention.logs is None:
        return []
    # One row with a time far in the future must not age all the others.
    newest = extents.newest_time(workspace.ledger, partitions.LOG, until=workspace.now())
    if newest is None:
        return []
    age = config.retention.logs + _look_back(workspace)
    limit = _before(newest, age)
    old, replaced, live = (
        partitions.ending_before(workspace.ledger, kind, limit)
        for kind in (partitions.LOG, partitions.REPLACED, partitions.LIVE_CLICKS)
    )
    if old and config.learns_online:
        from clickgate.training.ftrl import learner

        online = learner.current(workspace.ledger)
        if online is not None:
            consumed = set(online.consumed)
            old = [p for p in old if p.path in consumed]
    return [*old, *replaced, *live]


def old_traffic(workspace: Workspace) -> list[Partition]:
    age = workspace.config.retention.predictions
    if age is None:
        return []
    return labels.old_traffic(workspace.storage, workspace.config, _before(workspace.now(), age))


def old_quarantine(workspace: Workspace) -> list[batches.Batch]:
    """A file that was quarantined whole stays until it is resolved, however old it is."""
    age = workspace.config.retention.quarantine
    if age is None:
        return []
    old = batches.in_quarantine_since_before(workspace.ledger, _before(workspace.now(), age))
    unresolved = {batch.id for batch in attention.unresolved(workspace.ledger)}
    return [batch for batch in old if batch.id not in unresolved]


def old_versions(workspace: Workspace) -> list[versions.Version]:
    settings = workspace.config.retention
    if settings.versions is None:
        return []
    numbers = version_rows.kept_but_the_newest(workspace.ledger, settings.versions)
    protected = deployments.protected(workspace.ledger, workspace.config.gate, settings.rollbacks)
    return [versions.get(workspace.ledger, f"v{n}") for n in numbers if f"v{n}" not in protected]


def _look_back(workspace: Workspace) -> timedelta:
    """Return how far before the oldest kept row its counts reach, for any version that may be served."""
    config = workspace.config
    served = deployments.protected(workspace.ledger, config.gate, config.retention.rollbacks)
    schemas = [v.manifest.log_schema for v in versions.kept(workspace.ledger) if v.name in served]
    every = (view for schema in (config.log_schema, *schemas) for view in views(schema))
    return max((view.ttl + view.wait for view in every if view.ttl), default=timedelta(0))


def _before(time: datetime, age: timedelta) -> datetime:
    """Subtract `age` from `time`, but stop at the year 1, since a setting may reach further back."""
    return time - min(age, time - datetime.min.replace(tzinfo=UTC))
