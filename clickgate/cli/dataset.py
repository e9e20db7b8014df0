"""`dataset`: the rows that training would read, as one file."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command

app = typer.Typer()


@app.command()
@command
def dataset(
    workspace: Path,
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet")],
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Write only the rows before this ISO time (UTC by default)."),
    ] = None,
) -> Result:
    """Write the rows that training would read, with their features joined. The gate's holdout is left out."""
    from clickgate.workflows import datasets

    done = datasets.dataset(workspace, file, until=until)
    text = f"Wrote {done.train_rows:,} training and {done.validation_rows:,} validation rows to {done.file}."
    return Result(done.model_dump(mode="json"), text, warnings=done.warnings)
