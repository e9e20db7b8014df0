"""`ingest`, `quarantine` and `replay`: check and store raw files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError, RefusedError
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.workflows.ingesting import IngestReport

app = typer.Typer()


@app.command()
@command
def ingest(
    workspace: Path,
    files: Annotated[
        list[str] | None,
        typer.Argument(help="Files, folders, globs or addresses (default: what is new in source.folder)."),
    ] = None,
    entity: Annotated[str | None, typer.Option(help="Store the files as this entity's side table.")] = None,
    clicks: Annotated[
        bool, typer.Option("--clicks", help="Store clicks that arrive apart from their impressions.")
    ] = False,
    objective: Annotated[
        str | None, typer.Option(metavar="NAME", help="Store the files as events of this further objective.")
    ] = None,
    clicks_complete: Annotated[
        bool,
        typer.Option(
            "--clicks-complete", help="No more clicks will come for the impressions that wait: label them."
        ),
    ] = False,
) -> Result:
    """Check and store logs, and bring the feature store up to date."""
    from clickgate.workflows import ingesting

    return show_ingested(
        ingesting.ingest(
            workspace,
            *files or (),
            entity=entity,
            clicks=clicks,
            objective=objective,
            clicks_complete=clicks_complete,
        )
    )


@app.command()
@command
def quarantine(
    workspace: Path,
    batch: Annotated[str | None, typer.Argument(help="A batch to show the bad rows of.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Show at most this many batches or rows.")] = 50,
    dismiss: Annotated[
        bool, typer.Option("--dismiss", help="Give the batch up, so that `clean` may delete its file.")
    ] = False,
) -> Result:
    """List the batches that were not stored in full, or show why the rows of one were not."""
    from clickgate.workflows import data_checks, ingesting

    if dismiss:
        if batch is None:
            raise InputError("Name the batch to dismiss.")
        data_checks.dismiss(workspace, batch)
        return Result(
            {"dismissed": batch}, f"Dismissed batch {batch}. retention.quarantine now applies to it."
        )
    if batch is None:
        held = ingesting.quarantine(workspace, limit)
        rows = [
            (b.id, f"{b.created:%Y-%m-%d %H:%M}", b.status, b.quarantined, printable(b.source)) for b in held
        ]
        text = table(("batch", "time", "status", "quarantined", "file"), rows)
        data = {"batches": [found.model_dump(mode="json") for found in held]}
        return Result(data, text if held else "Nothing is in quarantine.")
    bad = ingesting.bad_rows(workspace, batch, limit)
    found = bad.batch
    lines = [
        found.reason or f"{found.rows:,} rows were stored and {found.quarantined:,} quarantined.",
        *(f"{found.source}:{row['line']}: {row['reason']}" for row in bad.rows),
        f"Report: {bad.report}" if bad.report else "",
    ]
    return Result({**found.model_dump(mode="json"), "bad_rows": bad.rows}, "\n".join(map(printable, lines)))


@app.command()
@command
def replay(
    workspace: Path, batch: Annotated[str, typer.Argument(help="As `clickgate quarantine` lists it.")]
) -> Result:
    """Ingest a quarantined batch again, under today's settings."""
    from clickgate.workflows import ingesting

    return show_ingested(ingesting.replay(workspace, batch))


def show_ingested(ingested: "IngestReport") -> Result:
    for warning in ingested.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    status = RefusedError.exit_status if ingested.refused else 0
    status = InputError.exit_status if ingested.unreadable else status
    return Result(ingested.model_dump(mode="json"), ingested.summary, status)
