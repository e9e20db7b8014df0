"""Looking after a workspace: clear what is old, and find what is wrong."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.ingest.stored import erasures
from clickgate.integrations.ray import check_cluster
from clickgate.runtime.importing import large_imports
from clickgate.workflows import erasing
from clickgate.workflows.calling import workflow
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.upkeep import cleaning, diagnosis, inventory, reconciling
from clickgate.workflows.workspace import Workspace


class Diagnosed(Frozen):
    healthy: bool
    findings: tuple[diagnosis.Finding, ...]


class Reconciled(Frozen):
    changes: reconciling.Changes
    problems: tuple[str, ...] = ()
    """What is still lost, with the way out."""


@workflow
def clean(workspace: Workspace, *, dry_run: bool = False) -> cleaning.Cleared:
    """Clear what the `retention` settings no longer keep, and finish any erasure. `dry_run` only lists."""
    cleared = cleaning.clean(workspace, dry_run=dry_run)
    if not dry_run and erasures.count(workspace.ledger, finished=True) < erasures.count(workspace.ledger):
        erasing.finish(workspace)
    return cleared


@workflow
def reconcile(workspace: Workspace, *, dry_run: bool = False) -> Reconciled:
    """Make the ledger and the store agree again, after one was lost or restored from an older backup."""
    changes = reconciling.reconcile(workspace, dry_run=dry_run)
    if dry_run:
        return Reconciled(changes=changes)
    workspace = replace(workspace)  # opened anew, now that they match
    found = inventory.take(workspace)
    if found.lost_batches:
        reconciling.mend_from_sources(workspace, found.lost_batches)
        found = inventory.take(workspace)
    if not found.lost:
        refresh_labels_and_features(workspace)
    return Reconciled(changes=changes, problems=tuple(found.problems))


def doctor(folder: Path | None) -> Diagnosed:
    """Check the install, and the workspace in `folder` or, if there is one, here."""
    findings = list(diagnosis.packages())
    if folder or Path(CONFIG_FILE).exists():
        kubeflow = _check_kubeflow if importlib.util.find_spec("kfp") else None
        findings += diagnosis.workspace_at(
            folder or Path(),
            lambda opened: RedisStore(opened.ledger, opened.config).check(),
            lambda opened: check_cluster(opened.storage, opened.config.compute),
            kubeflow,
        )
    else:
        findings.append(diagnosis.Finding(CONFIG_FILE, "absent", "this is no workspace; name one with -C"))
    return Diagnosed(
        healthy=all(finding.status != "failed" for finding in findings), findings=tuple(findings)
    )


def _check_kubeflow(workspace: Workspace) -> str:
    with large_imports():
        from clickgate.components import cluster

    return cluster.check(workspace.config)
