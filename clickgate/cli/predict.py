"""`predict` and `evaluate`: scoring files."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table

app = typer.Typer()

FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="Rows in any format that `ingest` reads.")]
VersionOption = Annotated[
    str | None, typer.Option(metavar="V", help="Any version, promoted or not (default: the champion).")
]


@app.command()
@command
def predict(workspace: Path, file: FileArgument, version: VersionOption = None) -> Result:
    """Print one score a line, in input order. The label is optional."""
    from clickgate.workflows import scoring

    found = scoring.predict(workspace, file, version=version)
    scores = found.scores.tolist()
    text = "\n".join(f"{score:.8g}" for score in scores)
    return Result({"version": found.version, "scores": scores}, text, warnings=found.warnings)


@app.command()
@command
def evaluate(workspace: Path, file: FileArgument, version: VersionOption = None) -> Result:
    """Print a version's measures on labelled rows, without those that it was trained on."""
    from clickgate.workflows import scoring

    found = scoring.evaluate(workspace, file, version=version)
    shown = [
        (name, f"{n:.8g}")
        for name, n in found.model_dump(exclude={"version", "warnings"}, exclude_none=True).items()
    ]
    return Result(found.model_dump(), table(("version", found.version), shown), warnings=found.warnings)
