"""`clean`: apply the retention settings."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command

if TYPE_CHECKING:
    from clickgate.workspace import Workspace

app = typer.Typer()


@app.command()
@command
def clean(
    workspace: "Workspace",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> Result:
    """Clear old partitions, prediction logs, versions and quarantined files, as `retention` says."""
    from clickgate import retention

    cleared = retention.clean(workspace, dry_run=dry_run)
    text = (
        f"{'Would clear' if dry_run else 'Cleared'} {cleared.log_partitions:,} log partitions "
        f"({cleared.log_rows:,} rows), {cleared.prediction_partitions:,} of predictions and feedback, "
        f"{cleared.quarantined_batches:,} quarantined files, "
        f"and versions: {', '.join(cleared.versions) or 'none'}."
    )
    return Result({**asdict(cleared), "dry_run": dry_run}, text)
