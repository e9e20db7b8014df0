"""`doctor`: what is missing or unreachable."""

from dataclasses import asdict, astuple
from pathlib import Path

import typer

from clickgate.cli.command import Result, command, table

app = typer.Typer()


@app.command()
@command
def doctor(named_folder: Path | None) -> Result:
    """Check the install and, in a workspace, its settings, stores and served models."""
    from clickgate import doctor as checks
    from clickgate.config.loading import CONFIG_FILE

    findings = list(checks.packages())
    if named_folder or Path(CONFIG_FILE).exists():
        findings += checks.workspace_at(named_folder or Path())
    else:
        findings.append(checks.Finding(CONFIG_FILE, "absent", "this is no workspace; name one with -C"))
    healthy = all(finding.status != "failed" for finding in findings)
    data = {"healthy": healthy, "findings": [asdict(finding) for finding in findings]}
    return Result(data, table(("check", "status", "detail"), map(astuple, findings)), 0 if healthy else 1)
