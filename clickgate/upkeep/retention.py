"""Clears what the `retention` settings no longer keep.

The ledger forgets a thing first and its files go afterwards, so a killed run leaves only files that nothing
names.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from clickgate.feedback import closing
from clickgate.logs import batches, partitions
from clickgate.logs.partitions import Partition
from clickgate.registry import deployments, versions
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


@dataclass(frozen=True)
class Cleared:
    log_partitions: int
    log_rows: int
    prediction_partitions: int
    versions: tuple[str, ...]
    quarantined_batches: int


def clean(workspace: Workspace, *, dry_run: bool = False) -> Cleared:
    lock = workspace.ledger.lock
    # Training, ingest and the feature store read partitions that they listed a while ago.
    with lock("train"), lock("ingest"), lock("features"):
        logs, traffic = _old_logs(workspace), _old_traffic(workspace)
        held = _old_quarantine(workspace)
        old_versions = _clear_versions(workspace, dry_run)
        if not dry_run:
            _remove_partitions(workspace, [*logs, *traffic])
            for batch in held:
                workspace.files.remove(batch.folder)
            _sweep(workspace)
    return Cleared(len(logs), sum(p.rows for p in logs), len(traffic), old_versions, len(held))


def _old_logs(workspace: Workspace) -> list[Partition]:
    config, stored = workspace.config, partitions.stored(workspace, partitions.LOG)
    if config.retention.logs is None or not stored:
        return []
    # One row with a time far in the future must not age all the others.
    newest = max((p.last_time for p in stored if p.last_time <= workspace.now()), default=None)
    if newest is None:
        return []
    # The counts of the oldest kept row look back over their whole window, for every served version.
    served = deployments.protected(workspace, config.retention.rollbacks)
    schemas = [
        config.log_schema,
        *(v.manifest.log_schema for v in versions.every(workspace) if v.name in served),
    ]
    look_back = max(
        (
            e.counts.window + schema.click_wait
            for schema in schemas
            for e in schema.entities.values()
            if e.counts
        ),
        default=timedelta(0),
    )
    old = [p for p in stored if newest - p.last_time > config.retention.logs + look_back]
    if config.learns_online:
        from clickgate.online import learner

        online = learner.current(workspace)
        if online is not None:
            consumed = set(online.consumed)
            return [p for p in old if p.path in consumed]
    return old


def _old_traffic(workspace: Workspace) -> list[Partition]:
    """Feedback stays until monitoring has joined it, and so do the predictions that it may belong to."""
    age, now = workspace.config.retention.predictions, workspace.now()
    if age is None:
        return []
    cursor = closing.cursor(workspace)
    feedback = partitions.stored(workspace, partitions.FEEDBACK)
    joined = [p for p in feedback if p.number <= cursor.last_feedback]
    predictions = partitions.stored(workspace, partitions.PREDICTIONS)
    if len(joined) < len(feedback) or cursor.waiting:
        predictions = [p for p in predictions if max(p.last_time, p.created) < cursor.closed_through]
    return [p for p in (*predictions, *joined) if now - p.created > age]


def _old_quarantine(workspace: Workspace) -> list[batches.Batch]:
    age, now = workspace.config.retention.quarantine, workspace.now()
    if age is None:
        return []
    kept = {path.split("/")[1] for path in workspace.files.find("quarantine")}
    return [batch for batch in batches.recent(workspace) if batch.id in kept and now - batch.created > age]


def _clear_versions(workspace: Workspace, dry_run: bool) -> tuple[str, ...]:
    settings = workspace.config.retention
    if settings.versions is None:
        return ()
    with workspace.ledger.lock("versions"):
        # Transactions take turns, so nothing is promoted between this look and the marks.
        with workspace.ledger.transaction() as connection:
            protected = deployments.protected(workspace, settings.rollbacks)
            earlier = versions.every(workspace)[: -settings.versions]
            old = [version for version in earlier if not version.cleared and version.name not in protected]
            for version in () if dry_run else old:
                versions.mark_cleared(connection, version, workspace.now())
        for version in () if dry_run else versions.every(workspace):
            if version.cleared:
                workspace.files.remove(version.folder)
                _remove_bentos(workspace, version.name)
    return tuple(version.name for version in old)


def _remove_bentos(workspace: Workspace, version: str) -> None:
    """The version's Bentos and its copy in BentoML's model store. Pinned Bentos stand alone, and stay."""
    for bento in list((workspace.root / "state" / "bentoml").glob(f"*/*/{version}-*")):
        if "-pinned-" not in bento.name:
            shutil.rmtree(bento)


def _remove_partitions(workspace: Workspace, old: Sequence[Partition]) -> None:
    with workspace.ledger.transaction() as connection:
        for partition in old:
            connection.execute(
                tables.partitions.delete().where(tables.partitions.c.number == partition.number)
            )
    for partition in old:
        workspace.files.remove(partition.path)


def _sweep(workspace: Workspace) -> None:
    """Remove the files that killed runs wrote and never committed, or forgot and never removed."""
    # Only ingest writes these kinds. The service writes its own without a lock, and may be about to commit.
    for kind in (partitions.LOG, *map(partitions.side_table, workspace.config.entities)):
        for path in _unnamed(workspace, kind):
            workspace.files.remove(path)


def _unnamed(workspace: Workspace, kind: str) -> set[str]:
    found = workspace.files.find(f"partitions/{kind}")
    named = {partition.path for partition in partitions.stored(workspace, kind)}
    # Files under a ledger that names none of them belong to another ledger, or to a lost one.
    return set(found) - named if named.intersection(found) else set()
