"""`batches`, `remove` and `redefine`: correcting what is stored."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.workflows.batches import ListedBatch

app = typer.Typer()


@app.command()
@command
def batches(
    workspace: Path,
    every: Annotated[bool, typer.Option("--all", help="Also removed and quarantined ones.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Show only the newest so many.")] = None,
) -> Result:
    """List the stored batches, newest first."""
    from clickgate.workflows.batches import batches

    found = batches(workspace, limit, every=every)
    rows = [
        (b.id, f"{b.created:%Y-%m-%d %H:%M}", b.kind, f"{b.rows:,}", printable(b.source), printable(_note(b)))
        for b in found
    ]
    text = table(("batch", "time", "kind", "rows", "file", ""), rows) if found else "No batch is stored."
    return Result({"batches": [batch.model_dump(mode="json") for batch in found]}, text)


@app.command()
@command
def remove(
    workspace: Path,
    batch: Annotated[str, typer.Argument(help="As `clickgate batches` lists it.")],
    reason: Annotated[str, typer.Option(help="Why, for the ledger.")],
    actor: Annotated[
        str, typer.Option(help="Who, for the ledger (default: your login).", show_default=False)
    ] = "",
) -> Result:
    """Take a stored batch out of everything made from now on. Ingesting its file by name undoes this."""
    from clickgate.workflows.batches import remove

    removed = remove(workspace, batch, reason=reason, actor=actor)
    return Result(removed.model_dump(mode="json"), "\n".join(map(printable, removed.summary.split("\n"))))


@app.command()
@command
def redefine(
    workspace: Path,
    files: Annotated[
        list[str] | None, typer.Argument(help="With --stored: where else to look for the batches' files.")
    ] = None,
    stored: Annotated[bool, typer.Option("--stored", help="Read every stored batch again.")] = False,
    new_deliveries: Annotated[
        bool, typer.Option("--new-deliveries", help="Keep the stored rows: only new files differ.")
    ] = False,
    drop_missing: Annotated[
        bool, typer.Option("--drop-missing", help="With --stored: remove what cannot be read again.")
    ] = False,
) -> Result:
    """Go on after changing the label, time, id, weight, zone or negative rate of a stored log."""
    from clickgate.workflows.batches import redefine

    done = redefine(
        workspace, *files or (), stored=stored, new_deliveries=new_deliveries, drop_missing=drop_missing
    )
    if stored:
        text = f"Read {done.read_again:,} batches again, and removed {len(done.removed):,}."
    else:
        text = f"New files are read under today's {', '.join(done.changed) or 'settings, as before'}."
    return Result(asdict(done), text, warnings=done.warnings)


def _note(batch: "ListedBatch") -> str:
    if batch.status == "removed":
        return f"removed by {batch.removals[-1].actor}: {batch.removals[-1].reason}"
    if batch.waiting and not batch.incomplete:
        return f"{batch.waiting:,} wait for clicks"
    return "deliver it again" if batch.incomplete else "" if batch.status == "stored" else batch.status
