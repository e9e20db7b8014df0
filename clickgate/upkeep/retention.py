"""What the `retention` settings no longer keep. Each look-up goes by an index, and changes nothing."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from clickgate.features.views import views
from clickgate.labels import retention as labels
from clickgate.logs import attention, batches, partitions
from clickgate.logs.partitions import Partition
from clickgate.registry import deployments, versions
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def old_logs(workspace: Workspace) -> list[Partition]:
    config, table = workspace.config, tables.partitions.c
    if config.retention.logs is None:
        return []
    # One row with a time far in the future must not age all the others.
    is_past = (table.kind == partitions.LOG) & (table.last_time <= workspace.now())
    with workspace.ledger.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(table.last_time)).where(is_past))
    if newest is None:
        return []
    age = config.retention.logs + _look_back(workspace)
    is_old = table.last_time < _before(newest, age)
    old, replaced = (
        partitions.where(workspace, kind, is_old) for kind in (partitions.LOG, partitions.REPLACED)
    )
    if old and config.learns_online:
        from clickgate.online import learner

        online = learner.current(workspace)
        if online is not None:
            consumed = set(online.consumed)
            old = [p for p in old if p.path in consumed]
    return [*old, *replaced]


def old_traffic(workspace: Workspace) -> list[Partition]:
    age = workspace.config.retention.predictions
    return [] if age is None else labels.old_traffic(workspace, _before(workspace.now(), age))


def old_quarantine(workspace: Workspace) -> list[batches.Batch]:
    """A file that was quarantined whole stays until it is resolved, however old it is."""
    age, table = workspace.config.retention.quarantine, tables.batches.c
    if age is None:
        return []
    is_old = (table.held == sa.true()) & (table.created < _before(workspace.now(), age))
    unresolved = {batch.id for batch in attention.unresolved(workspace)}
    return [batch for batch in batches.newest(workspace, is_old) if batch.id not in unresolved]


def old_versions(workspace: Workspace) -> list[versions.Version]:
    settings, table = workspace.config.retention, tables.versions.c
    if settings.versions is None:
        return []
    with workspace.ledger.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(table.number))) or 0
        is_old = table.cleared.is_(None) & (table.number <= newest - settings.versions)
        numbers = connection.scalars(sa.select(table.number).where(is_old).order_by(table.number)).all()
    protected = deployments.protected(workspace, settings.rollbacks)
    return [versions.get(workspace, f"v{number}") for number in numbers if f"v{number}" not in protected]


def _look_back(workspace: Workspace) -> timedelta:
    """The counts of the oldest kept row look back over their whole window, for every served version."""
    served = deployments.protected(workspace, workspace.config.retention.rollbacks)
    schemas = [v.manifest.log_schema for v in versions.kept(workspace) if v.name in served]
    every = (view for schema in (workspace.config.log_schema, *schemas) for view in views(schema))
    return max((view.ttl + view.click_wait for view in every if view.ttl), default=timedelta(0))


def _before(time: datetime, age: timedelta) -> datetime:
    """An age may be longer than the calendar."""
    return time - min(age, time - datetime.min.replace(tzinfo=UTC))
