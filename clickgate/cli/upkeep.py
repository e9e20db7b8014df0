"""`clean` and `doctor`: looking after a workspace."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table

app = typer.Typer()


@app.command()
@command
def clean(
    workspace: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> Result:
    """Clear old partitions, prediction logs, versions and quarantined files, as `retention` says."""
    from clickgate.workflows import upkeep

    cleared = upkeep.clean(workspace, dry_run=dry_run)
    text = (
        f"{'Would clear' if dry_run else 'Cleared'} {cleared.log_partitions:,} log partitions "
        f"({cleared.log_rows:,} rows), {cleared.prediction_partitions:,} of predictions and feedback, "
        f"{cleared.quarantined_batches:,} quarantined files, "
        f"and versions: {', '.join(cleared.versions) or 'none'}."
    )
    return Result({**asdict(cleared), "dry_run": dry_run}, text)


@app.command()
@command
def doctor(named_folder: Path | None) -> Result:
    """Check the install and, in a workspace, its settings, stores and served models."""
    from clickgate.workflows import upkeep

    found = upkeep.doctor(named_folder)
    text = table(("check", "status", "detail"), map(astuple, found.findings))
    return Result(found.model_dump(mode="json"), text, 0 if found.healthy else 1)
