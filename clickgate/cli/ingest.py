"""`ingest`: check and store raw files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError, RefusedError
from clickgate.logs.terminal import printable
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


@app.command()
@command
def quarantine(
    workspace: "Workspace",
    batch: Annotated[str | None, typer.Argument(help="A batch to show the bad rows of.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Show at most this many batches or rows.")] = 50,
) -> Result:
    """List the batches that were not stored in full, or show why the rows of one were not."""
    from clickgate.logs import batches
    from clickgate.logs import quarantine as kept

    if batch is None:
        held = [found for found in batches.recent(workspace) if found.reason or found.quarantined][:limit]
        rows = [
            (b.id, f"{b.created:%Y-%m-%d %H:%M}", b.status, b.quarantined, printable(b.source)) for b in held
        ]
        text = table(("batch", "time", "status", "quarantined", "file"), rows)
        return Result({"batches": [_summary(b) for b in held]}, text if held else "Nothing is in quarantine.")
    found = kept.find(workspace, batch)
    bad = kept.bad_rows(workspace, found).head(limit)
    lines = [
        found.reason or f"{found.rows:,} rows were stored and {found.quarantined:,} quarantined.",
        *(f"{found.source}:{line}: {reason}" for line, reason, _ in bad.rows()),
        f"Report: {workspace.files.local(found.report)}" if found.report else "",
    ]
    return Result({**_summary(found), "bad_rows": bad.to_dicts()}, "\n".join(map(printable, lines)))


@app.command()
@command
def replay(
    workspace: "Workspace", batch: Annotated[str, typer.Argument(help="As `clickgate quarantine` lists it.")]
) -> Result:
    """Ingest a quarantined batch again, under today's settings."""
    from clickgate.logs import ingest as logs

    return _finished(workspace, logs.replay(workspace, batch), named=True)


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
    for sentence in outcome.unfinished:
        say(printable(sentence))
    data = {
        "rows": outcome.rows,
        "duplicates": outcome.duplicates,
        "quarantined": outcome.quarantined,
        "refused": outcome.refused,
        "unfinished": outcome.unfinished,
        "batches": [_summary(batch) for batch in outcome.batches],
    }
    counts = f"{outcome.duplicates:,} duplicates; {outcome.quarantined:,} quarantined"
    text = f"Stored {outcome.rows:,} rows; {counts}."
    if named and (outcome.unfinished or any(batch.unreadable for batch in outcome.batches)):
        return Result(data, text, InputError.exit_status)
    return Result(data, text, RefusedError.exit_status if outcome.refused else 0)


def _summary(batch: "Batch") -> dict[str, object]:
    facts = batch.model_dump(mode="json", exclude={"format", "checks", "unreadable", "size", "origin"})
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
