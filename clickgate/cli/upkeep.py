"""`clean`, `doctor` and `reconcile`: looking after a workspace."""

from collections import Counter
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
    from clickgate.workflows import maintaining

    cleared = maintaining.clean(workspace, dry_run=dry_run)
    text = (
        f"{'Would clear' if dry_run else 'Cleared'} {cleared.log_partitions:,} log partitions "
        f"({cleared.log_rows:,} rows), {cleared.prediction_partitions:,} of predictions and feedback, "
        f"{cleared.quarantined_batches:,} quarantined files, "
        f"and versions: {', '.join(cleared.versions) or 'none'}."
    )
    lines = [text]
    if cleared.merged_partitions:
        lines.append(
            f"{'Would merge' if dry_run else 'Merged'} {cleared.merged_partitions:,} small log files."
        )
    size = sum(file.bytes for file in cleared.deleted)
    reasons = Counter(file.why for file in cleared.deleted)
    lines.append(
        f"{'Would delete' if dry_run else 'Deleted'} {len(cleared.deleted):,} files ({size / 1e6:,.1f} MB)."
    )
    lines += [f"  {count:,}: {why}" for why, count in reasons.items()]
    if dry_run and cleared.deleted:
        lines.append(table(("file", "why", "bytes"), map(astuple, cleared.deleted)))
    return Result({**asdict(cleared), "dry_run": dry_run}, "\n".join(lines), warnings=cleared.warnings)


@app.command()
@command
def doctor(named_folder: Path | None) -> Result:
    """Check the install and, in a workspace, its settings, stores and served models."""
    from clickgate.workflows import maintaining

    found = maintaining.doctor(named_folder)
    text = table(("check", "status", "detail"), map(astuple, found.findings))
    return Result(found.model_dump(mode="json"), text, 0 if found.healthy else 1)


@app.command()
@command
def reconcile(
    workspace: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> Result:
    """Make the ledger and the store agree again, after one was lost or restored. Deletes no data."""
    from clickgate.workflows import maintaining

    done = maintaining.reconcile(workspace, dry_run=dry_run)
    changes = done.changes
    text = (
        f"The ledger {'would take' if dry_run else 'took'} over from the store {changes.batches:,} batches, "
        f"{changes.versions:,} versions, {changes.deployments:,} changes of what is served and "
        f"{changes.adopted_files:,} other files, and {'give' if dry_run else 'gave'} up "
        f"{changes.forgotten_files:,} lost files of predictions and feedback."
    )
    data = {**asdict(changes), "problems": done.problems, "warnings": done.warnings, "dry_run": dry_run}
    return Result(data, "\n".join([text, *done.problems]), 1 if done.problems else 0, done.warnings)
