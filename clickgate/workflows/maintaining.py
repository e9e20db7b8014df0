"""Looking after a workspace: clear what is old, and find what is wrong."""

from dataclasses import replace
from pathlib import Path

from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.ingestion.erasure import erasures
from clickgate.workflows import erasing
from clickgate.workflows.calling import workflow
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.upkeep import cleaning, diagnosis, inventory, reconciling
from clickgate.workflows.workspace import Workspace


class Diagnosis(Frozen):
    """Says what `doctor` found in the install and in the workspace."""

    healthy: bool
    """It is true if no check failed."""
    findings: tuple[diagnosis.DoctorFinding, ...]


class Reconciliation(Frozen):
    """Says what `reconcile` changed in the ledger, and what it could not mend."""

    changes: reconciling.LedgerChanges
    problems: tuple[str, ...] = ()
    """Each is a sentence that says what is still lost, or how to mend it."""
    warnings: tuple[str, ...] = ()


@workflow
def clean(workspace: Workspace, *, dry_run: bool = False) -> cleaning.CleaningReport:
    """Clear what the `retention` settings no longer keep, and finish any erasure. `dry_run` only lists.

    >>> clickgate.clean("ads", dry_run=True).log_rows
    0
    """
    cleared = cleaning.clean(workspace, dry_run=dry_run)
    if not dry_run and erasures.count(workspace.ledger, finished=True) < erasures.count(workspace.ledger):
        return replace(cleared, warnings=erasing.finish(workspace).warnings)
    return cleared


@workflow
def reconcile(workspace: Workspace, *, dry_run: bool = False) -> Reconciliation:
    """Make the ledger and the store agree again, after one was lost or restored from an older backup.

    >>> clickgate.reconcile("ads").problems
    ()
    """
    changes = reconciling.reconcile(workspace, dry_run=dry_run)
    if dry_run:
        return Reconciliation(changes=changes)
    workspace = Workspace.of(workspace.root, workspace.config)  # opened anew, now that they match
    found = inventory.take(workspace)
    if found.lost_batches:
        reconciling.mend_from_sources(workspace, found.lost_batches)
        found = inventory.take(workspace)
    joined = None if found.lost else refresh_labels_and_features(workspace)
    warnings = tuple(joined.warnings) if joined else ()
    return Reconciliation(changes=changes, problems=tuple(found.problems), warnings=warnings)


def doctor(folder: str | Path | None = None) -> Diagnosis:
    """Check the install, and the workspace in `folder` or, if there is one, here.

    >>> clickgate.doctor("ads").healthy
    True
    """
    findings = list(diagnosis.packages())
    if folder or Path(CONFIG_FILE).exists():
        findings += diagnosis.workspace_at(Path(folder or ""))
    else:
        findings.append(
            diagnosis.DoctorFinding(CONFIG_FILE, "absent", "this is no workspace; name one with -C")
        )
    return Diagnosis(healthy=all(one.status != "failed" for one in findings), findings=tuple(findings))
