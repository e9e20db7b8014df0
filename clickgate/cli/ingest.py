"""`ingest`: check and store raw files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import InputError, RefusedError
from clickgate.progress import say

if TYPE_CHECKING:
    from clickgate.logs.batches import Batch
    from clickgate.logs.ingest import IngestResult
    from clickgate.workspace import Workspace

app = typer.Typer()


@app.command()
@command
def ingest(
    workspace: "Workspace",
    files: Annotated[
        list[str] | None,
        typer.Argument(help="Files, folders, globs or addresses (default: what is new in source.folder)."),
    ] = None,
    entity: Annotated[str | None, typer.Option(help="Store the files as this entity's side table.")] = None,
    clicks: Annotated[
        bool, typer.Option("--clicks", help="Store clicks that arrive apart from their impressions.")
    ] = False,
) -> Result:
    """Check and store logs, and bring the feature store up to date."""
    return ingest_files(workspace, files or [], entity, clicks)


def ingest_files(
    workspace: "Workspace", sources: Sequence[str], entity: str | None = None, clicks: bool = False
) -> Result:
    """The whole step, which `run` shares."""
    from clickgate.logs import ingest as logs

    outcome = logs.ingest(workspace, sources, entity=entity, clicks=clicks)
    return _finished(workspace, outcome, named=bool(sources))


def _finished(workspace: "Workspace", outcome: "IngestResult", *, named: bool) -> Result:
    from clickgate.logs import partitions

    kinds = [partitions.LOG, *map(partitions.side_table, workspace.config.entities)]
    # Even with nothing new: a run that was killed after its commit left the store behind.
    if any(partitions.stored(workspace, kind) for kind in kinds):
        from feature_repo.refresh import refresh

        refresh(workspace)

    for batch in outcome.batches:
        _explain(workspace, batch)
    for address in outcome.unfinished:
        say(f"{address} is still being written. Ingest it once its writer has finished.")
    data = {
        "rows": outcome.rows,
        "duplicates": outcome.duplicates,
        "quarantined": outcome.quarantined,
        "refused": outcome.refused,
        "unfinished": outcome.unfinished,
        "batches": [_summary(batch) for batch in outcome.batches],
    }
    text = f"Stored {outcome.rows:,} rows; {outcome.duplicates:,} duplicates; {outcome.quarantined:,} quarantined."
    if named and (outcome.unfinished or any(batch.unreadable for batch in outcome.batches)):
        return Result(data, text, InputError.exit_status)
    return Result(data, text, RefusedError.exit_status if outcome.refused else 0)


def _summary(batch: "Batch") -> dict[str, object]:
    facts = batch.model_dump(mode="json", exclude={"format", "checks", "unreadable"})
    return {**facts, "warnings": [f"{check.name}: {check.found}" for check in batch.warnings]}


def _explain(workspace: "Workspace", batch: "Batch") -> None:
    for check in batch.warnings:
        say(printable(f'Warning: {batch.source}: the check "{check.name}" failed: {check.found}.'))
    if batch.reason:
        say(printable(f"Quarantined {batch.source} as batch {batch.id}. {batch.reason}"))
    elif batch.quarantined:
        say(
            printable(
                f"{batch.source} has {batch.quarantined:,} bad rows: see `clickgate quarantine {batch.id}`."
            )
        )
    if batch.report and (batch.reason or batch.warnings):
        say(f"Report: {workspace.files.local(batch.report)}")


def printable(text: str) -> str:
    """Text from a log must not reach a terminal as control codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
