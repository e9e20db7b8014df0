"""Looking after a workspace: clear what is old, and find what is wrong."""

from pathlib import Path

from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.storage.workspace import Workspace
from clickgate.upkeep import diagnosis, retention
from clickgate.workflows.calling import workflow


class Diagnosed(Frozen):
    healthy: bool
    findings: tuple[diagnosis.Finding, ...]


@workflow
def clean(workspace: Workspace, *, dry_run: bool = False) -> retention.Cleared:
    """Clear what the `retention` settings no longer keep. `dry_run` only counts it."""
    return retention.clean(workspace, dry_run=dry_run)


def doctor(folder: Path | None) -> Diagnosed:
    """Check the install, and the workspace in `folder` or, if there is one, here."""
    findings = list(diagnosis.packages())
    if folder or Path(CONFIG_FILE).exists():
        findings += diagnosis.workspace_at(folder or Path())
    else:
        findings.append(diagnosis.Finding(CONFIG_FILE, "absent", "this is no workspace; name one with -C"))
    return Diagnosed(
        healthy=all(finding.status != "failed" for finding in findings), findings=tuple(findings)
    )
